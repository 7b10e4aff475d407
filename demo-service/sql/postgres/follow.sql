-- What `serve --follow` needs, besides wal_level = logical. Run it once the database is seeded.
-- The full identity is optional. It spares a probe for each lookup by token or by customer.
ALTER TABLE customers REPLICA IDENTITY FULL;
ALTER TABLE orders REPLICA IDENTITY FULL;
CREATE PUBLICATION cache_layer FOR TABLE categories, products, customers, favourites, orders, order_lines;
