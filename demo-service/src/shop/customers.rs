//! Signing up, and recognising a customer by their bearer token.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, OptionalFromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cache_layer::{KeyPart, Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Shop;
use super::error::Error;
use crate::db::customers::Customer;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignUp {
    name: String,
}

/// `POST /customers`. The token is shown once, and only its hash is kept.
pub async fn sign_up(
    State(shop): State<Shop>,
    Json(form): Json<SignUp>,
) -> Result<(StatusCode, Json<Value>), Error> {
    Error::check_name(&form.name)?;
    let token = new_token().map_err(Error::unavailable)?;
    let id = shop.db.add_customer(&form.name, &hash(&token).to_hex()).await?;
    Ok((StatusCode::CREATED, Json(json!({ "id": id, "name": form.name, "token": token }))))
}

/// A request with no `Authorization` is a guest's. One with a wrong token is refused.
impl OptionalFromRequestParts<Shop> for Customer {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        shop: &Shop,
    ) -> Result<Option<Self>, Response> {
        if !request.headers.contains_key(header::AUTHORIZATION) {
            return Ok(None);
        }
        <Self as FromRequestParts<Shop>>::from_request_parts(request, shop).await.map(Some)
    }
}

impl FromRequestParts<Shop> for Customer {
    type Rejection = Response;

    /// This runs on every signed-in request, hits included, so its own query is cached as a value.
    async fn from_request_parts(request: &mut Parts, shop: &Shop) -> Result<Self, Response> {
        let token_hash = hash(bearer(&request.headers).ok_or_else(unauthorized)?).to_hex();
        let db = shop.db.clone();
        let key = format!("token:{token_hash}");
        let policy = Policy::ttl(Duration::from_mins(1)).name("customer by token");
        shop.cache
            .get_or_load(
                key,
                &policy,
                move || async move { db.customer_by_token(&token_hash).await },
            )
            .await
            .map_err(|error| Error::from(error).into_response())?
            .ok_or_else(unauthorized)
    }
}

impl KeyPart for Customer {
    fn key_part(&self) -> impl Serialize {
        self.id
    }
}

pub fn new_token() -> Result<String, getrandom::Error> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

/// Hashes compare in constant time.
pub fn hash(token: &str) -> blake3::Hash {
    blake3::hash(token.as_bytes())
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

pub fn unauthorized() -> Response {
    let error =
        Error::new(StatusCode::UNAUTHORIZED, "send a valid token as `Authorization: Bearer`");
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}
