-- What changes whenever the server may have lost commits. A restored copy has another start, and
-- recovery from a crashed backend, which keeps the start, discards the statistics.
SELECT pg_backend_pid() AS pid,
       extract(epoch FROM pg_postmaster_start_time()) AS started,
       extract(epoch FROM (pg_stat_get_archiver()).stats_reset) AS recovered
