-- What decides how this session understands a statement, and what its transaction can see. There is a
-- row for each setting that $1 names, with its value last.
SELECT session.*, pg_catalog.current_setting(name, true)
FROM (
    SELECT pg_catalog.concat_ws(
               ' ', current_user, pg_catalog.current_schemas(true), temporary,
               pg_catalog.current_setting('row_security'),
               pg_catalog.current_setting('standard_conforming_strings')),
           temporary <> '{}',
           pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL,
           pg_catalog.current_setting('transaction_isolation') IN ('repeatable read', 'serializable'),
           CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn() - '0/0' END
    -- A temporary table hides a permanent one of its name.
    FROM (SELECT CASE WHEN pg_catalog.pg_my_temp_schema() <> 0 THEN ARRAY(
              SELECT oid FROM pg_catalog.pg_class
              WHERE relnamespace = pg_catalog.pg_my_temp_schema()) END OFFSET 0) own (temporary)
    OFFSET 0
) session, pg_catalog.unnest($1) WITH ORDINALITY settings (name, place)
ORDER BY place
