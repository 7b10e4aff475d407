// Compiles only if the two libraries go together.

#[cache_layer::cached(ttl = "30s")]
pub async fn product(_: axum::extract::Path<u64>) {}
