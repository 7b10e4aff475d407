-- Orders $1 to $2. One in 25 was refunded.
WITH RECURSIVE ids (id) AS (SELECT CAST($1 AS BIGINT) UNION ALL SELECT id + 1 FROM ids WHERE id < $2)
INSERT INTO orders (id, customer_id, status)
SELECT id, 1 + id * 48271 % 20000, CASE WHEN id % 25 = 0 THEN 'refunded' ELSE 'paid' END
FROM ids;
