UPDATE products SET stock = stock - $2 WHERE id = $1 RETURNING stock, price_cents;
