-- Follows parts.sql. One document, so that all of it is of one moment.
SELECT json_build_object(
    'version', (SELECT sum(version)::text FROM versions),
    'shared_version', (SELECT version::text FROM versions WHERE relation = 0),
    'position', (pg_current_wal_lsn() - '0/0')::bigint,
    'via_root', EXISTS (SELECT FROM publication WHERE pubviaroot),
    'inexact_collations', ARRAY(SELECT oid::bigint FROM pg_collation WHERE NOT collisdeterministic),
    'domains', ARRAY(
        SELECT ARRAY[oid, typbasetype]::bigint[] FROM pg_type WHERE typtype = 'd'),
    'operators', ARRAY(
        SELECT ARRAY[oid, oprcode::oid]::bigint[] FROM pg_operator WHERE oid >= 16384),
    'settings', ARRAY(
        SELECT DISTINCT jsonb_build_array(lower(found[2]), found[1] !~* '^current')
        FROM pg_proc p, regexp_matches(
            coalesce(nullif(prosrc, ''), substring(pg_get_functiondef(p.oid) FROM '\n(?:BEGIN|RETURN) .*')),
            '((?:set_config|current_setting)\s*\(\s*''+|\mset\s+(?:local\s+|session\s+)?"?)'
                '(\w+\.[\w.]*\w|search_path|role\M(?!"?\s*=))',
            'gi') found
        WHERE p.oid >= 16384 AND prokind <> 'a' AND NOT EXISTS (
            SELECT FROM pg_depend
            WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')),
    'functions', ARRAY(
        SELECT json_build_object(
            'oid', p.oid::bigint, 'name', proname, 'schema', nspname, 'volatility', provolatile,
            'is_native', lanname IN ('c', 'internal') AND prokind = 'f')
        FROM pg_proc p
        JOIN pg_language l ON l.oid = prolang
        JOIN pg_namespace n ON n.oid = pronamespace
        WHERE p.oid >= 10000 OR provolatile <> 'i'),
    'relations', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::bigint,
            'name', relname,
            'label', c.oid::regclass,
            'quoted', format('%s.%I', c.relnamespace::regnamespace, relname),
            'version', version::text,
            'kind', relkind,
            'is_permanent', relpersistence = 'p',
            'is_partition', relispartition,
            'has_row_security', relrowsecurity,
            'is_full', relreplident = 'f',
            'parents', ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid),
            'is_listed', listed.prrelid IS NOT NULL
                OR EXISTS (SELECT FROM publication WHERE puballtables)
                OR c.relnamespace IN (SELECT oid FROM schemas),
            'is_filtered', coalesce(
                to_jsonb(listed) ->> 'prqual', to_jsonb(listed) ->> 'prattrs') IS NOT NULL,
            'has_column_list', EXISTS (
                SELECT FROM pg_publication_rel other
                WHERE prrelid = c.oid AND to_jsonb(other) ->> 'prattrs' IS NOT NULL),
            'columns', ARRAY(
                SELECT json_build_object(
                    'number', attnum,
                    'name', a.attname,
                    'type', atttypid::bigint,
                    'collation', attcollation::bigint,
                    'is_generated', attgenerated <> '',
                    'is_key', coalesce(is_indexed, false) OR EXISTS (
                        SELECT FROM pg_constraint
                        WHERE conrelid = c.oid AND contype = 'f' AND attnum = ANY (conkey)),
                    'leads_index', coalesce(leads, false),
                    'is_identity', coalesce(is_identity, false),
                    'rows_per_value', CASE WHEN is_unique THEN 1 WHEN is_indexed THEN (
                        SELECT max(CASE WHEN n_distinct < 0 THEN -1 / n_distinct
                                        ELSE reltuples / nullif(n_distinct, 0) END)
                        FROM pg_stats s
                        WHERE s.schemaname = n.nspname AND s.tablename = c.relname
                          AND s.attname = a.attname) END)
                FROM pg_attribute a, LATERAL (
                    SELECT bool_or(true) AS is_indexed,
                           bool_or(indkey[0] = attnum AND indisvalid AND indpred IS NULL) AS leads,
                           bool_or(indisunique AND indnkeyatts = 1 AND indpred IS NULL) AS is_unique,
                           bool_or(indimmediate AND CASE c.relreplident
                               WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END) AS is_identity
                    FROM pg_index
                    WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                ) indexes
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum))
        FROM versions
        JOIN pg_class c ON c.oid = relation
        JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_publication_rel listed
            ON listed.prrelid = c.oid AND listed.prpubid = (SELECT oid FROM publication))
) AS schema
