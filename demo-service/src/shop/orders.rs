//! Placing an order, purging what it changed, and listing one's own.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cache_layer::{cached, invalidates};
use serde::Deserialize;

use super::Shop;
use super::error::Error;
use crate::db::customers::Customer;
use crate::db::orders::{Order, Refusal};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Basket {
    lines: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    product_id: i64,
    quantity: i64,
}

/// `POST /orders` with `--follow`.
pub async fn place(
    State(shop): State<Shop>,
    customer: Option<Customer>,
    Json(basket): Json<Basket>,
) -> Result<(StatusCode, Json<Order>), Error> {
    let customer = customer.map(|customer| customer.id);
    let order = shop.db.place_order(customer, &basket.quantities()?).await??;
    Ok((StatusCode::CREATED, Json(order)))
}

/// `POST /orders` without it. Stock has to be right at once, so the products get a hard purge. The top
/// list can lag by one query, and a hard purge on every order would make its readers wait.
#[invalidates(tags("product:{basket.lines.product_id}", "orders:{customer.id}"), soft("top"))]
pub async fn place_and_purge(
    State(shop): State<Shop>,
    customer: Option<Customer>,
    Json(basket): Json<Basket>,
) -> Result<(StatusCode, Json<Order>), Error> {
    place(State(shop), customer, Json(basket)).await
}

/// `GET /me/orders`. Without `#[key]` this would not compile, as customers would share one entry.
#[cached(ttl = "5m", tags("orders:{customer.id}"))]
pub async fn mine(
    #[key] customer: Customer,
    State(shop): State<Shop>,
) -> Result<Json<Vec<Order>>, Error> {
    Ok(Json(shop.db.orders_of(customer.id).await?))
}

impl Basket {
    /// How many of each product, with repeated lines added up.
    fn quantities(self) -> Result<BTreeMap<i64, i64>, Error> {
        if !(1..=100).contains(&self.lines.len()) {
            return Err(Error::invalid("an order has 1 to 100 lines"));
        }
        let mut quantities = BTreeMap::new();
        for line in self.lines {
            if !(1..=1000).contains(&line.quantity) {
                return Err(Error::invalid("a quantity is 1 to 1000"));
            }
            *quantities.entry(line.product_id).or_default() += line.quantity;
        }
        Ok(quantities)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoSuchProduct(id) => Self::invalid(format!("there is no product {id}")),
            Refusal::OutOfStock(id) => {
                Self::new(StatusCode::CONFLICT, format!("too few of product {id} are in stock"))
            }
        }
    }
}
