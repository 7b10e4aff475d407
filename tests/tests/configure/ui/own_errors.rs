use axum::extract::Path;
use cache_layer::{cached, invalidates};

pub struct Product;

#[cached(ttl = "30s")]
pub async fn in_the_body(Path(id): Path<u64>) -> String {
    id
//  ^^ expected `String`, found `u64`
}

#[cached(ttl = "30s")]
pub async fn not_a_response() -> Product {
//                               ^^^^^^^ `Product: IntoResponse` is not satisfied
    Product
}

#[invalidates(tags("top"))]
pub async fn write_is_not_a_response() -> Product {
//                                        ^^^^^^^ `Product: IntoResponse` is not satisfied
    Product
}

#[cached(ttl = "30s")]
pub async fn uses_a_check_anyway(#[check] _user: Path<u64>) {
    let _ = _user;
//          ^^^^^ cannot find value `_user`
}

  #[cached(ttl = "30s")]
//^^^^^^^^^^^^^^^^^^^^^^ future cannot be sent between threads safely
//^^^^^^^^^^^^^^^^^^^^^^ `Rc<()>`
pub async fn not_send() {
    let _held = std::rc::Rc::new(());
    std::future::ready(()).await;
}
