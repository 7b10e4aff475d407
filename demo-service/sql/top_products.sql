-- Best sellers by revenue, in the category $1 or, if that is NULL, in the whole shop.
SELECT products.id, products.name, products.category, sales.units, sales.revenue_cents
FROM (
    SELECT product_id,
           CAST(SUM(quantity) AS BIGINT) AS units,
           CAST(SUM(quantity * price_cents) AS BIGINT) AS revenue_cents
    FROM order_lines
    JOIN orders ON orders.id = order_lines.order_id
    WHERE orders.status = 'paid'
    GROUP BY product_id
) AS sales
JOIN products ON products.id = sales.product_id
WHERE CAST($1 AS TEXT) IS NULL OR products.category = $1
ORDER BY sales.revenue_cents DESC, products.id
LIMIT 10;
