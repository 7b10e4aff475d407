//! The catalogue, which is the same for every visitor.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use cache_layer::{Caching, cached, invalidates};
use serde::Deserialize;

use super::Shop;
use super::error::Error;
use crate::db::Db;
use crate::db::products::{BestSeller, Category, Found, NewProduct, Product, Search};

#[derive(Deserialize)]
pub struct Filter {
    category: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

/// `GET /products/top`. Its policy depends on the command line, so the router applies it.
pub async fn top(
    Query(filter): Query<Filter>,
    State(shop): State<Shop>,
) -> Result<Json<Vec<BestSeller>>, Error> {
    // Each would be another key, and so another query. `utm_*` arrives only while the cache is not on.
    if let Some(name) = filter.others.keys().find(|name| !name.starts_with("utm_")) {
        return Err(Error::new(StatusCode::BAD_REQUEST, format!("unknown parameter {name:?}")));
    }
    let category = filter.category.as_deref();
    if let Some(slug) = category
        && !is_category(&shop.db, slug).await?
    {
        return Err(Error::not_found(format!("there is no category {slug:?}")));
    }
    Ok(Json(shop.db.top_products(category).await?))
}

/// `GET /products/{id}`. The 404 is tagged too, so adding the product purges it.
pub async fn one(
    Path(id): Path<i64>,
    State(shop): State<Shop>,
) -> (Caching, Result<Json<Product>, Error>) {
    let product = match shop.db.product(id).await {
        Ok(Some(product)) => Ok(Json(product)),
        Ok(None) => Err(Error::not_found(format!("there is no product {id}"))),
        Err(error) => Err(error.into()),
    };
    (Caching::new().tag(tag(id)), product)
}

/// `POST /products/search`. It only reads, so equal bodies share one query.
#[cached(ttl = "1m", stale = "5m", public, cache_post, sort_json, soft_tracking, tags("search"))]
pub async fn search(
    State(shop): State<Shop>,
    Json(search): Json<Search>,
) -> Result<Json<Vec<Found>>, Error> {
    Error::check_name(&search.text)?;
    if let Some(slug) = &search.category
        && !is_category(&shop.db, slug).await?
    {
        return Err(Error::invalid(format!("there is no category {slug:?}")));
    }
    Ok(Json(shop.db.search(&search).await?))
}

/// `GET /categories`. Every page needs it and it rarely changes, so it never expires.
#[cached(pinned, public, soft_tracking, tags("categories"))]
pub async fn categories(State(shop): State<Shop>) -> Result<Json<Vec<Category>>, Error> {
    Ok(Json(shop.db.categories().await?))
}

/// `POST /products` with `--follow`.
pub async fn add(
    State(shop): State<Shop>,
    Json(new): Json<NewProduct>,
) -> Result<(StatusCode, Json<Product>), Error> {
    Error::check_name(&new.name)?;
    if !is_category(&shop.db, &new.category).await? {
        return Err(Error::invalid(format!("there is no category {:?}", new.category)));
    }
    Ok((StatusCode::CREATED, Json(shop.db.add_product(&new).await?)))
}

/// `POST /products` without it. The soft purge replaces the pinned list with no gap.
#[invalidates(tags("search"), soft("categories"))]
pub async fn add_and_purge(
    State(shop): State<Shop>,
    new: Json<NewProduct>,
) -> Result<(StatusCode, Json<Product>), Error> {
    let (status, product) = add(State(shop.clone()), new).await?;
    shop.product_ids.add(product.id).await;
    shop.cache.invalidate_tag(tag(product.id)).await;
    Ok((status, product))
}

fn tag(id: i64) -> String {
    format!("product:{id}")
}

async fn is_category(db: &Db, slug: &str) -> sqlx::Result<bool> {
    Ok(db.categories().await?.iter().any(|category| category.slug == slug))
}
