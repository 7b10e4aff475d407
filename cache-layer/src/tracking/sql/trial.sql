SELECT FROM pg_catalog.pg_class a
LEFT JOIN pg_catalog.pg_class b ON a.relpages = 7 AND b.relpages = -3
WHERE a.relnatts = 258 AND (a.relpages = 1 OR b.relpages = 2)
