SELECT orders.id, CAST(SUM(quantity * price_cents) AS BIGINT) AS total_cents
FROM orders JOIN order_lines ON order_lines.order_id = orders.id
WHERE customer_id = $1
GROUP BY orders.id
ORDER BY orders.id DESC
LIMIT 50;
