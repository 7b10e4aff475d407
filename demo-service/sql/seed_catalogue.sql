-- Integer arithmetic stands in for random numbers, so that every database gets the same rows.
INSERT INTO categories (slug, name) VALUES
    ('garden', 'Garden'), ('kitchen', 'Kitchen'), ('office', 'Office'),
    ('outdoors', 'Outdoors'), ('workshop', 'Workshop');

WITH RECURSIVE
    ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 2000),
    finishes (n, finish) AS (VALUES
        (0, 'Brass'), (1, 'Classic'), (2, 'Compact'), (3, 'Folding'), (4, 'Oak'), (5, 'Steel'),
        (6, 'Travel')),
    things (n, category, thing) AS (VALUES
        (0, 'garden', 'trowel'), (1, 'garden', 'planter'), (2, 'kitchen', 'ladle'),
        (3, 'kitchen', 'grinder'), (4, 'office', 'lamp'), (5, 'office', 'tray'),
        (6, 'outdoors', 'stool'), (7, 'outdoors', 'lantern'), (8, 'workshop', 'clamp'),
        (9, 'workshop', 'mallet'))
INSERT INTO products (id, category, name, price_cents, stock)
SELECT id, category, finish || ' ' || thing || ' no. ' || id, 499 + id * 7919 % 120 * 100, 1000
FROM ids
JOIN finishes ON finishes.n = id % 7
JOIN things ON things.n = id % 10;

WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 20000)
INSERT INTO customers (id, name) SELECT id, 'Customer ' || id FROM ids;
