-- $1 is the publication and $2 the slot.
SELECT current_setting('server_version_num') AS version,
       pg_is_in_recovery() AS is_standby,
       current_setting('wal_level') AS wal_level,
       current_setting('synchronous_standby_names') AS standby_names,
       current_setting('max_slot_wal_keep_size') <> '-1' AS is_capped,
       quote_ident(current_user) AS role,
       quote_ident($1) AS publication,
       (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate
        FROM pg_publication WHERE pubname = $1) AS publishes_all,
       (SELECT database IS NOT DISTINCT FROM current_database() AND plugin = 'pgoutput'
        FROM pg_replication_slots WHERE slot_name = $2) AS slot_fits,
       current_setting('max_replication_slots') AS most_slots,
       (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $2) AS other_slots
