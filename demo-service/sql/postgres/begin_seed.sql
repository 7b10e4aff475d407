BEGIN ISOLATION LEVEL READ COMMITTED;
-- The number is "shop" in ASCII.
SELECT 1 FROM pg_advisory_xact_lock(1936224112);
