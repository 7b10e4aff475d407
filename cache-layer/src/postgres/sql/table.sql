-- Follows tree.sql. $2 is the publication, and $3 the columns that tags need, with spaces between.
-- What came after version 13 is read through JSON.
, published AS (
    SELECT c.oid, to_jsonb(p) ->> 'rowfilter' AS filter, to_jsonb(p) -> 'attnames' AS columns
    FROM pg_publication_tables p
    JOIN pg_namespace n ON n.nspname = p.schemaname
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = p.tablename
    WHERE pubname = $2
)
SELECT c.oid,
       c.oid::regclass AS name,
       c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AS is_logged_table,
       c.relkind = 'p' AS is_partitioned,
       own.oid IS NOT NULL AS is_listed,
       -- A partition is published with its table. A child that INHERITS is not.
       own.oid IS NOT NULL
           OR c.relispartition AND EXISTS (SELECT FROM published WHERE published.oid = ANY (path))
           AS is_published,
       own.filter IS NOT NULL AS is_filtered,
       c.relreplident = 'f' AS is_full,
       c.relreplident = 'f' OR i.indkey IS NOT NULL AS has_identity,
       k.indkey IS NOT NULL AS has_key,
       EXISTS (
           SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
           WHERE r.prrelid = ANY (path) AND to_jsonb(r) ->> 'prattrs' IS NOT NULL
             AND (p.pubupdate OR p.pubdelete)
       ) AS has_column_list,
       generated.*,
       wanted.*,
       -- The rest changes when rows do without a word in the stream.
       c.relfilenode,
       (SELECT array_agg((attname, atttypid, attnum, attcollation,
                          (SELECT array_agg(enumlabel ORDER BY oid) FROM pg_enum WHERE enumtypid = atttypid))
                         ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
       (SELECT array_agg((p.oid, p.xmin, r.oid) ORDER BY r.oid)
        FROM pg_publication p
        LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = ANY (path)
        WHERE p.pubname = $2)
FROM tree
JOIN pg_class c USING (oid)
LEFT JOIN published own ON own.oid = c.oid
LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indimmediate AND k.indisprimary
LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indimmediate
    AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END,
LATERAL (
    -- From version 18, a published table's identity may hold no generated column that is not sent.
    SELECT count(*) > 0 AS has_generated,
           bool_or(is_unsent AND (c.relreplident = 'f' OR attnum = ANY (i.indkey))) AS identity_is_unsent,
           bool_or(is_unsent AND attnum = ANY (k.indkey)) AS key_is_unsent
    FROM pg_attribute, LATERAL (
        SELECT current_setting('server_version_num')::int >= 180000 AND NOT EXISTS (
            SELECT FROM pg_publication p
            WHERE pubname = $2 AND to_jsonb(p) ->> 'pubgencols' = attgenerated::text
        ) AS is_unsent
    ) sending
    WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
) generated,
LATERAL (
    SELECT min(name) FILTER (WHERE attnum IS NULL) AS absent,
           min(name) FILTER (WHERE attgenerated = '' AND NOT own.columns ? name) AS unlisted,
           string_agg(name, ' ' ORDER BY name) FILTER (
               WHERE c.relreplident <> 'f'
                 AND coalesce(attnum <> ALL ((i.indkey::int2[])[0:i.indnkeyatts - 1]), true)
           ) AS unidentified,
           string_agg(name, ' ' ORDER BY name) FILTER (
               WHERE attgenerated <> '' OR NOT coalesce(collisdeterministic, true) OR NOT has_one_spelling
           ) AS inexact
    FROM unnest(string_to_array($3, ' ')) name
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attname = name AND attnum > 0
    LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    LEFT JOIN LATERAL (
        -- Through any domains, to a type whose equal values are printed alike.
        WITH RECURSIVE base (type, modifier) AS (
            SELECT atttypid, atttypmod
            UNION ALL
            SELECT typbasetype, typtypmod FROM base JOIN pg_type ON oid = type AND typtype = 'd'
        )
        SELECT bool_or(
            typtype = 'e'
            OR type = ANY ('{bool,int2,int4,int8,oid,uuid,date,text,varchar,bpchar,name}'::regtype[])
            OR type = 'numeric'::regtype AND modifier >= 4 AND (modifier - 4) & 65535 = 0
        ) AS has_one_spelling
        FROM base JOIN pg_type ON oid = type
    ) spelling ON true
) wanted
ORDER BY cardinality(path), c.oid
