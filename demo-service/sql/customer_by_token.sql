SELECT id, name FROM customers WHERE token_hash = $1;
