//! The catalogue, and the expensive query.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::Db;

#[derive(Serialize)]
pub struct Product {
    pub id: i64,
    name: String,
    category: String,
    price_cents: i64,
    stock: i64,
}

impl Product {
    fn from_row((id, name, category, price_cents, stock): (i64, String, String, i64, i64)) -> Self {
        Self { id, name, category, price_cents, stock }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewProduct {
    pub name: String,
    pub category: String,
    price_cents: u32,
    stock: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BestSeller {
    pub id: i64,
    name: String,
    category: String,
    units: i64,
    revenue_cents: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub text: String,
    pub category: Option<String>,
}

/// It leaves the stock out, so that an order need not purge every search.
#[derive(Serialize)]
pub struct Found {
    id: i64,
    name: String,
    category: String,
    price_cents: i64,
}

#[derive(Serialize)]
pub struct Category {
    pub slug: String,
    name: String,
    products: i64,
}

impl Db {
    /// Adds up every paid order line in the shop.
    pub async fn top_products(&self, category: Option<&str>) -> sqlx::Result<Vec<BestSeller>> {
        on_pool!(self, |pool| {
            // Counted with a connection in hand: a request that gave up in the pool's queue ran nothing.
            let mut connection = pool.acquire().await?;
            for count in &self.top_products_queries {
                count.fetch_add(1, Ordering::Relaxed);
            }
            let rows = sqlx::query_as(sql!("top_products"))
                .bind(category)
                .fetch_all(&mut *connection)
                .await?;
            Ok(rows
                .into_iter()
                .map(|(id, name, category, units, revenue_cents)| BestSeller {
                    id,
                    name,
                    category,
                    units,
                    revenue_cents,
                })
                .collect())
        })
    }

    /// Ranks by sales, so it costs as much as the top list.
    pub async fn search(&self, search: &Search) -> sqlx::Result<Vec<Found>> {
        on_pool!(self, |pool| {
            let literal = search.text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            let mut connection = pool.acquire().await?;
            self.search_queries.fetch_add(1, Ordering::Relaxed);
            let query = sqlx::query_as(sql!("search_products")).bind(format!("%{literal}%"));
            let rows = query.bind(search.category.as_deref()).fetch_all(&mut *connection).await?;
            Ok(rows
                .into_iter()
                .map(|(id, name, category, price_cents)| Found { id, name, category, price_cents })
                .collect())
        })
    }

    pub async fn product(&self, id: i64) -> sqlx::Result<Option<Product>> {
        on_pool!(self, |pool| {
            let row = sqlx::query_as(sql!("product")).bind(id).fetch_optional(pool).await?;
            Ok(row.map(Product::from_row))
        })
    }

    pub async fn product_ids(&self) -> sqlx::Result<Vec<i64>> {
        on_pool!(self, |pool| { sqlx::query_scalar(sql!("product_ids")).fetch_all(pool).await })
    }

    pub async fn add_product(&self, product: &NewProduct) -> sqlx::Result<Product> {
        on_pool!(self, |pool| {
            // SQLite hands out a RETURNING row before it commits, so the commit has to be awaited.
            let mut transaction = pool.begin().await?;
            let row = sqlx::query_as(sql!("add_product"))
                .bind(&product.name)
                .bind(&product.category)
                .bind(i64::from(product.price_cents))
                .bind(i64::from(product.stock))
                .fetch_one(&mut *transaction)
                .await?;
            transaction.commit().await?;
            Ok(Product::from_row(row))
        })
    }

    pub async fn categories(&self) -> sqlx::Result<Vec<Category>> {
        on_pool!(self, |pool| {
            let rows = sqlx::query_as(sql!("categories")).fetch_all(pool).await?;
            Ok(rows
                .into_iter()
                .map(|(slug, name, products)| Category { slug, name, products })
                .collect())
        })
    }
}
