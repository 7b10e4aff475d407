INSERT INTO products (name, category, price_cents, stock) VALUES ($1, $2, $3, $4)
RETURNING id, name, category, price_cents, stock;
