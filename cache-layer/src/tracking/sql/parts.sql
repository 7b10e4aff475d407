-- The rows of the catalog that can change what a statement means or how its tables are followed.
-- Those of relation 0 concern every statement. $1 is the publication. It locks no table.
WITH relations AS (
    SELECT oid, xmin, relnamespace FROM pg_class
    WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'm', 'f')
), publication AS (
    SELECT oid, xmin, puballtables, pubviaroot FROM pg_publication WHERE pubname = $1
), schemas AS (
    -- Through pg_depend, since the catalog of published schemas came with version 15.
    SELECT s.refobjid AS oid, s.xmin
    FROM publication
    JOIN pg_depend p ON p.refclassid = 'pg_publication'::regclass AND p.refobjid = publication.oid
    JOIN pg_depend s ON s.classid = p.classid AND s.objid = p.objid
    WHERE s.refclassid = 'pg_namespace'::regclass
), parts (relation, part) AS (
    SELECT r.oid, concat(r.xmin, ' ', n.xmin)
    FROM relations r JOIN pg_namespace n ON n.oid = relnamespace
    UNION ALL SELECT oid, xmin::text FROM (
        SELECT attrelid, xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0
        UNION ALL SELECT indrelid, xmin FROM pg_index
        UNION ALL SELECT conrelid, xmin FROM pg_constraint WHERE contype = 'f'
        UNION ALL SELECT ev_class, xmin FROM pg_rewrite
        UNION ALL SELECT polrelid, xmin FROM pg_policy
        UNION ALL SELECT inhrelid, xmin FROM pg_inherits
        UNION ALL SELECT inhparent, xmin FROM pg_inherits
        UNION ALL SELECT prrelid, xmin FROM pg_publication_rel
                  WHERE prpubid = (SELECT oid FROM publication)
    ) own (oid, xmin) WHERE oid IN (SELECT oid FROM relations)
    UNION ALL SELECT 0, xmin::text FROM (
        SELECT xmin FROM publication
        UNION ALL SELECT xmin FROM schemas
        UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384
        UNION ALL SELECT xmin FROM pg_operator WHERE oid >= 16384
        UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
        UNION ALL SELECT xmin FROM pg_collation WHERE oid >= 16384
        UNION ALL SELECT xmin FROM pg_enum
        UNION ALL SELECT xmin FROM pg_ts_config_map WHERE mapcfg >= 16384
        UNION ALL SELECT a.xmin FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid
                  WHERE c.oid >= 16384 AND relkind = 'c'
        UNION ALL SELECT xmin FROM pg_auth_members WHERE EXISTS (SELECT FROM pg_policy)
    ) shared
    UNION ALL SELECT 0, concat(oid, rolname, rolsuper, rolinherit, rolbypassrls)
              FROM pg_roles WHERE EXISTS (SELECT FROM pg_policy)
), versions AS (
    SELECT relation, sum(hashtextextended(part, relation::bigint)) AS version
    FROM parts GROUP BY relation
)
