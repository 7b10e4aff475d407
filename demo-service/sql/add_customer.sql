INSERT INTO customers (name, token_hash) VALUES ($1, $2) RETURNING id;
