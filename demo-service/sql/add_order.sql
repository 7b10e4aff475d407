INSERT INTO orders (customer_id, status) VALUES ($1, 'paid') RETURNING id;
