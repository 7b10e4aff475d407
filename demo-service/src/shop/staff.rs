//! What operators use: the dashboard, the metrics, and adding a product.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use cache_layer::Access;
use metrics_exporter_prometheus::PrometheusHandle;

use super::Shop;
use super::customers::{bearer, hash, unauthorized};
use crate::lab::drill;

pub struct Staff {
    pub token: String,
    pub metrics: PrometheusHandle,
    /// Where this shop listens, for the dashboard's stampede.
    pub address: SocketAddr,
}

impl Staff {
    pub(super) fn router(
        self,
        Shop { cache, db, .. }: &Shop,
        add_product: MethodRouter<Shop>,
    ) -> anyhow::Result<Router<Shop>> {
        let admin = cache
            .admin(Access::token(&self.token)?)
            .action("Stampede, protection on", drill::PROTECTED)
            .action("Stampede, protection off", drill::UNPROTECTED)
            .into_router();
        Ok(Router::new()
            .route("/products", add_product)
            .merge(drill::router(db, self.address)?)
            .route_layer(from_fn_with_state(hash(&self.token), require_token))
            .route("/metrics", get(async move || self.metrics.render()))
            .nest_service("/admin", admin))
    }
}

async fn require_token(
    State(token): State<blake3::Hash>,
    request: Request,
    next: Next,
) -> Response {
    if bearer(request.headers()).map(hash) == Some(token) {
        next.run(request).await
    } else {
        unauthorized()
    }
}
