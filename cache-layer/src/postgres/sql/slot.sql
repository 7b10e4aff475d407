-- The end of the log, how far the slot $1 has been read and by whom, and whether a connection is named $2.
WITH named AS (SELECT application_name AS name FROM pg_stat_get_activity(NULL))
SELECT pg_current_wal_flush_lsn() AS log_end,
       slot_name IS NOT NULL AS is_there,
       wal_status = 'lost' AS is_lost,
       confirmed_flush_lsn AS confirmed,
       active,
       (SELECT min(name) FROM named WHERE name LIKE 'cache-layer reads % ' || active_pid) AS reader,
       EXISTS (SELECT FROM named WHERE name = $2) AS is_wanted,
       greatest(pg_current_wal_flush_lsn() - coalesce(confirmed_flush_lsn, restart_lsn), 0) AS unread,
       greatest(pg_current_wal_flush_lsn() - restart_lsn, 0) AS retained
FROM (VALUES (1)) one
LEFT JOIN pg_replication_slots ON slot_name = $1
