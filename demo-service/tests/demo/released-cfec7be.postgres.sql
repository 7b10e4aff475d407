-- What cfec7be does to the database of 097b1bf, and one favourite.
CREATE TABLE favourites (
    customer_id BIGINT NOT NULL REFERENCES customers,
    product_id  BIGINT NOT NULL REFERENCES products,
    PRIMARY KEY (customer_id, product_id)
);

UPDATE shop_schema SET version = 2;

INSERT INTO favourites VALUES (1, 7);
