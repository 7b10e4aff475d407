-- One core a query, as on SQLite, so that the pool's size bounds the load.
SET max_parallel_workers_per_gather = 0;
