use axum::http::HeaderMap;
use axum::{Router, routing::get};
use cache_layer::{cached, invalidates};

  #[cached(public)]
//^^^^^^^^^^^^^^^^^ exactly one of `ttl`, `http` and `pinned`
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

pub struct Visitor(u64);

#[allow(refining_impl_trait)]
impl cache_layer::KeyPart for Visitor {
    fn key_part(&self) -> u64 {
        self.0
    }
}

impl<S: Sync> axum::extract::FromRequestParts<S> for Visitor {
    type Rejection = ();

    async fn from_request_parts(_: &mut axum::http::request::Parts, _: &S) -> Result<Self, ()> {
        Ok(Self(7))
    }
}

#[cached(ttl = "30s")]
pub async fn not_clone(#[key] _: Visitor) {}
//                               ^^^^^^^ a `#[key]` argument must be `Clone`

pub fn route_of_not_clone() -> Router {
    Router::new().route("/", get(not_clone))
}
