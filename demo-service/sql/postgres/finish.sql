-- Keys added after the rows are checked in one pass, and not row by row.
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
ALTER TABLE order_lines
    ADD PRIMARY KEY (order_id, product_id),
    ADD FOREIGN KEY (order_id) REFERENCES orders,
    ADD FOREIGN KEY (product_id) REFERENCES products;
CREATE INDEX orders_by_customer ON orders (customer_id);

-- The seed chose its own ids, so the sequences have to step past them.
SELECT setval(pg_get_serial_sequence('products', 'id'), MAX(id)) FROM products;
SELECT setval(pg_get_serial_sequence('customers', 'id'), MAX(id)) FROM customers;
SELECT setval(pg_get_serial_sequence('orders', 'id'), MAX(id)) FROM orders;

ANALYZE categories, products, customers, orders, order_lines;
