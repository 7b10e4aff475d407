//! The products that each customer has marked.

use std::collections::HashSet;

use super::Db;

impl Db {
    /// Marking a product twice, or unmarking one that has no mark, changes nothing.
    pub async fn set_favourite(&self, customer: i64, product: i64, on: bool) -> sqlx::Result<()> {
        on_pool!(self, |pool| {
            let statement = if on { sql!("add_favourite") } else { sql!("remove_favourite") };
            sqlx::query(statement).bind(customer).bind(product).execute(pool).await.map(drop)
        })
    }

    pub async fn favourites_of(&self, customer: i64) -> sqlx::Result<HashSet<i64>> {
        on_pool!(self, |pool| {
            let query = sqlx::query_scalar(sql!("favourites_of_customer")).bind(customer);
            query.fetch_all(pool).await.map(HashSet::from_iter)
        })
    }
}
