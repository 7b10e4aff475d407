-- The transactions that have written to a table of the publication $1, and cannot be seen yet. They
-- hold their locks until they can.
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted),
published AS MATERIALIZED (
    SELECT relid FROM pg_publication, pg_get_publication_tables(pubname::text) WHERE pubname = $1
)
SELECT DISTINCT own.transactionid AS xid
FROM locks own
JOIN locks written USING (virtualtransaction)
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
  AND written.locktype = 'relation' AND written.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
  AND written.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND coalesce(pg_partition_root(written.relation)::oid, written.relation)
      IN (SELECT coalesce(pg_partition_root(relid)::oid, relid) FROM published)
