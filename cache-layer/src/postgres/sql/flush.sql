-- A position past every commit so far, which the stream is about to reach. The end of the log may
-- otherwise stay unflushed for seconds, so an empty message is committed after it, or always if $1.
-- The message's own position is not used, since hosts with another storage report other numbers.
BEGIN;
SELECT WHERE CASE WHEN $1 OR pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()
                  THEN pg_logical_emit_message(true, 'cache-layer', '') IS NULL END;
COMMIT;
SELECT pg_current_wal_flush_lsn() AS position
