-- Lifts the limits that would end a quiet or long session. Each came with another version.
SELECT pg_is_in_recovery() AS is_standby, count(set_config(name, '0', false))
FROM pg_settings
WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')
