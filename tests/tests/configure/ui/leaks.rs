use axum::Extension;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use cache_layer::cached;

#[derive(Clone)]
pub struct User;

#[cached(ttl = "30s")]
pub async fn headers(_: State<u8>, _: Query<()>, _: HeaderMap) {}
//                                                  ^^^^^^^^^ the cache key does not cover `HeaderMap`
//                                                  ^^^^^^^^^ `#[key]` makes its value part of the key
//                                                  ^^^^^^^^^ `#[check]` extracts it on every request
//                                                  ^^^^^^^^^ `#[unkeyed]` is your word

#[cached(ttl = "30s", public)]
pub async fn extension(_: Extension<User>) {}
//                        ^^^^^^^^^^^^^^^ Extension<User>`, so one client could get

#[cached(ttl = "30s")]
pub async fn optional(_: Option<Extension<User>>) {}
//                       ^^^^^^^^^^^^^^^^^^^^^^^ does not cover

// A covered type is known by its trait, whatever it is called.
type Path<T> = Extension<T>;
type Alias = axum::extract::Path<u64>;

#[cached(ttl = "30s")]
pub async fn renamed(_: Alias, _: Path<User>) {}
//                                ^^^^^^^^^^ does not cover

#[cached(ttl = "30s")]
pub async fn no_key_part(#[key] _: HeaderMap) {}
//                                 ^^^^^^^^^ `HeaderMap` cannot be part of a cache key

#[cached(ttl = "30s")]
pub async fn uses_a_check(#[check] user: Extension<User>) {}
//                                 ^^^^ the body cannot use a `#[check]` argument

#[cached(ttl = "30s", refresh_ahead = "5s")]
//                    ^^^^^^^^^^^^^ keyed by user cannot refresh ahead
pub async fn replays_a_user(#[key] _: Extension<u64>) {}
