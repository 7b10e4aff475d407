-- The tables that have a replica identity, so that publishing them makes no write fail.
SELECT concat(CASE WHEN relkind = 'r' AND relhassubclass THEN 'ONLY ' END, oid::regclass) AS name
FROM pg_class c
WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
  AND (relreplident = 'f' AND relkind = 'r' OR EXISTS (
      SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
ORDER BY oid
