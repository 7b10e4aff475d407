-- Tells a database from any other, but not from its standbys.
SELECT concat(system_identifier, '/', oid) AS database, pg_is_in_recovery() AS is_standby
FROM pg_control_system(), pg_database WHERE datname = current_database()
