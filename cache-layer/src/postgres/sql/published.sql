-- In place of tree.sql: the tables of the publication $2, and their partitions.
WITH RECURSIVE tree (oid, path) AS (
    SELECT relid, ARRAY[relid] FROM pg_publication, pg_get_publication_tables(pubname::text)
    WHERE pubname = $2
    UNION ALL
    SELECT inhrelid, path || inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
)
