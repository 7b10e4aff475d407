-- With a write-ahead log, an order does not wait for the top list's long read.
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
