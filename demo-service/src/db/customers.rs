//! Customers, found by the hash of their token.

use serde::{Deserialize, Serialize};

use super::Db;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Customer {
    pub id: i64,
    pub name: String,
}

impl Db {
    pub async fn add_customer(&self, name: &str, token_hash: &str) -> sqlx::Result<i64> {
        on_pool!(self, |pool| {
            let mut transaction = pool.begin().await?;
            let id = sqlx::query_scalar(sql!("add_customer"))
                .bind(name)
                .bind(token_hash)
                .fetch_one(&mut *transaction)
                .await?;
            transaction.commit().await?;
            Ok(id)
        })
    }

    pub async fn customer_by_token(&self, token_hash: &str) -> sqlx::Result<Option<Customer>> {
        on_pool!(self, |pool| {
            let row = sqlx::query_as(sql!("customer_by_token"))
                .bind(token_hash)
                .fetch_optional(pool)
                .await?;
            Ok(row.map(|(id, name)| Customer { id, name }))
        })
    }
}
