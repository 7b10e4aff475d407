//! Orders, which take products out of stock.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Db;

#[derive(Serialize)]
pub struct Order {
    pub id: i64,
    total_cents: i64,
}

/// Why an order was not placed.
pub enum Refusal {
    NoSuchProduct(i64),
    OutOfStock(i64),
}

impl Db {
    /// Places all of an order or none of it. `quantities` is sorted by product, so two orders lock
    /// their rows in the same sequence and cannot deadlock.
    pub async fn place_order(
        &self,
        customer: Option<i64>,
        quantities: &BTreeMap<i64, i64>,
    ) -> sqlx::Result<Result<Order, Refusal>> {
        on_pool!(self, |pool| {
            let mut transaction = pool.begin().await?;
            let id: i64 = sqlx::query_scalar(sql!("add_order"))
                .bind(customer)
                .fetch_one(&mut *transaction)
                .await?;
            let mut total_cents = 0;
            for (&product, &quantity) in quantities {
                let row: Option<(i64, i64)> = sqlx::query_as(sql!("take_stock"))
                    .bind(product)
                    .bind(quantity)
                    .fetch_optional(&mut *transaction)
                    .await?;
                let price_cents = match row {
                    None => return Ok(Err(Refusal::NoSuchProduct(product))),
                    Some((left, _)) if left < 0 => return Ok(Err(Refusal::OutOfStock(product))),
                    Some((_, price_cents)) => price_cents,
                };
                sqlx::query(sql!("add_order_line"))
                    .bind(id)
                    .bind(product)
                    .bind(quantity)
                    .bind(price_cents)
                    .execute(&mut *transaction)
                    .await?;
                total_cents += quantity * price_cents;
            }
            transaction.commit().await?;
            Ok(Ok(Order { id, total_cents }))
        })
    }

    /// The customer's latest orders, newest first.
    pub async fn orders_of(&self, customer: i64) -> sqlx::Result<Vec<Order>> {
        on_pool!(self, |pool| {
            let rows =
                sqlx::query_as(sql!("orders_of_customer")).bind(customer).fetch_all(pool).await?;
            Ok(rows.into_iter().map(|(id, total_cents)| Order { id, total_cents }).collect())
        })
    }
}
