use axum::http::HeaderMap;
use axum::{Router, routing::get};
use cache_layer::{cached, invalidates};

  #[cached(public)]
//^^^^^^^^^^^^^^^^^ exactly one of `ttl = "30s"`, `http` and `pinned`
pub async fn no_lifetime() {}

// The route adds no error of its own.
pub fn routes() -> Router {
    Router::new().route("/", get(no_lifetime))
}

  #[invalidates]
//^^^^^^^^^^^^^^ name what to purge
pub async fn no_tags() {}

#[cached(ttl = "30s")]
pub fn not_async() {}
//  ^^ a handler is an `async fn`

#[cached(ttl = "30s")]
pub async fn two_marks(#[key] #[unkeyed] _: HeaderMap) {}
//                            ^^^^^^^^^^ an argument takes one mark

#[invalidates(tags("top"))]
pub async fn marked_write(#[unkeyed] _: HeaderMap) {}
//                                      ^^^^^^^^^ its arguments take no marks

#[cached(ttl = "30s")]
  #[invalidates(tags("top"))]
//^^^^^^^^^^^^^^^^^^^^^^^^^^^ one `#[cached]` or one `#[invalidates]`
pub async fn both() {}
