SELECT slug, categories.name, COUNT(products.id) AS products
FROM categories LEFT JOIN products ON products.category = slug
GROUP BY slug, categories.name
ORDER BY slug;
