//! Favourites, and the best sellers as one customer sees them: one shared query, and a page each.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use cache_layer::{cached, invalidates, memoize};
use serde::Serialize;

use super::Shop;
use super::error::Error;
use crate::db::customers::Customer;
use crate::db::products::BestSeller;

#[derive(Serialize)]
pub struct Marked {
    #[serde(flatten)]
    product: BestSeller,
    favourite: bool,
}

/// The expensive part, which is the same for every customer.
#[memoize(cache = shop.cache, ttl = "10m", stale = "5m", stale_if_error = "1h", soft_tracking, tags("top"))]
async fn best_sellers(#[unkeyed] shop: &Shop) -> Result<Vec<BestSeller>, Error> {
    Ok(shop.db.top_products(None).await?)
}

/// `GET /me/top`. The page takes on the list's tag, so an order refreshes it too.
#[cached(ttl = "5m", tags("favourites:{customer.id}"))]
pub async fn top(
    #[key] customer: Customer,
    State(shop): State<Shop>,
) -> Result<Json<Vec<Marked>>, Error> {
    let products = best_sellers(&shop).await?;
    let favourites = shop.db.favourites_of(customer.id).await?;
    let mark =
        |product: BestSeller| Marked { favourite: favourites.contains(&product.id), product };
    Ok(Json(products.into_iter().map(mark).collect()))
}

/// `PUT /me/favourites/{id}` with `--follow`.
pub async fn add(
    customer: Customer,
    Path(id): Path<i64>,
    State(shop): State<Shop>,
) -> Result<StatusCode, Error> {
    if shop.db.product(id).await?.is_none() {
        return Err(Error::not_found(format!("there is no product {id}")));
    }
    shop.db.set_favourite(customer.id, id, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// `DELETE /me/favourites/{id}` with `--follow`.
pub async fn remove(
    customer: Customer,
    Path(id): Path<i64>,
    State(shop): State<Shop>,
) -> Result<StatusCode, Error> {
    shop.db.set_favourite(customer.id, id, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The `PUT` without it. It purges this customer's page, and leaves the list alone.
#[invalidates(tags("favourites:{customer.id}"))]
pub async fn add_and_purge(
    customer: Customer,
    id: Path<i64>,
    shop: State<Shop>,
) -> Result<StatusCode, Error> {
    add(customer, id, shop).await
}

/// The `DELETE` without it.
#[invalidates(tags("favourites:{customer.id}"))]
pub async fn remove_and_purge(
    customer: Customer,
    id: Path<i64>,
    shop: State<Shop>,
) -> Result<StatusCode, Error> {
    remove(customer, id, shop).await
}
