SELECT id, name, category, price_cents, stock FROM products WHERE id = $1;
