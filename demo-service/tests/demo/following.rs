//! `serve --follow`, whose handlers purge nothing.

use cache_layer_tests::eventually;
use serde_json::json;

use crate::program::{ADMIN, Site};

#[tokio::test]
async fn every_page_follows_the_handlers_writes_and_plain_sql() {
    let site = Site::followed().await;
    let shop = site.serve("--follow --ttl 1h --max-staleness 1h").await;
    let token =
        shop.post("/customers", None, json!({ "name": "Ada" })).await.json()["token"].take();
    let token = token.as_str();
    let get = async |path| shop.send("GET", path, token, "").await;

    assert_eq!(get("/products/7").await.json()["stock"], 1000);
    assert_eq!(get("/me/orders").await.json(), json!([]));
    shop.post("/orders", token, json!({ "lines": [{ "product_id": 7, "quantity": 1 }] })).await;
    assert_eq!(get("/products/7").await.json()["stock"], 999);
    assert_eq!(get("/me/orders").await.json()[0]["id"], 2001);

    assert_eq!(get("/products/2001").await.status, 404);
    let rake = json!({ "name": "Rake", "category": "garden", "price_cents": 1999, "stock": 5 });
    shop.post("/products", Some(ADMIN), rake).await;
    assert_eq!(get("/products/2001").await.status, 200);

    let favourite = async || get("/me/top").await.json()[0]["favourite"].take();
    assert_eq!(favourite().await, false);
    let best = format!("/me/favourites/{}", get("/me/top").await.json()[0]["id"]);
    shop.send("PUT", &best, token, "").await;
    assert_eq!(favourite().await, true);

    for (path, sql, shown) in [
        ("/products/7", "UPDATE products SET name = 'Hoe' WHERE id = 7", "Hoe"),
        ("/products/5000", "INSERT INTO products VALUES (5000, 'garden', 'Axe', 1, 1)", "Axe"),
        ("/categories", "UPDATE categories SET name = 'Yard' WHERE slug = 'garden'", "Yard"),
        ("/me/orders", "UPDATE order_lines SET price_cents = 4242 WHERE order_id = 2001", "4242"),
        ("/products/top", "UPDATE order_lines SET quantity = 9999999 WHERE order_id = 2001", "Hoe"),
        ("/me/orders", "UPDATE customers SET token_hash = NULL WHERE name = 'Ada'", "valid token"),
    ] {
        assert!(!get(path).await.text.contains(shown), "{sql}");
        site.sql(sql).await;
        eventually(sql, async || get(path).await.text.contains(shown)).await;
    }

    let search = async || shop.post("/products/search", None, json!({ "text": "scythe" })).await;
    assert_eq!(search().await.json(), json!([]));
    site.sql("UPDATE products SET name = 'Scythe' WHERE id = 7").await;
    eventually("the search finds it", async || search().await.text.contains("Scythe")).await;
}
