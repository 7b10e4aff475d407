-- One to five lines for each of the orders $1 to $2. Each line draws from its own fifth of the
-- catalogue, so no order has a product twice; squaring the draw makes a few products popular.
WITH
    lines (line) AS (VALUES (0), (1), (2), (3), (4)),
    draws AS (
        SELECT id AS order_id, line, (id * 5 + line) * 2654435761 % 1000003 AS draw
        FROM orders CROSS JOIN lines
        WHERE id BETWEEN $1 AND $2 AND line <= id * 7 % 11 % 5)
INSERT INTO order_lines (order_id, product_id, quantity, price_cents)
SELECT order_id, products.id, 1 + draw % 3, price_cents
FROM draws
JOIN products ON products.id = 1 + line + 5 * (draw * draw / 2500015001);
