use cache_layer::{cached, invalidates};

#[cached(ttl = "30 parsecs")]
//             ^^^^^^^^^^^^ `ttl` must be a duration with its unit
pub async fn unit() {}

#[cached(ttl = "30s", stale = "300")]
//                            ^^^^^ `stale` must be a duration with its unit
pub async fn no_unit() {}

#[cached(ttl = "5M")]
//             ^^^^ write `m` for minutes
pub async fn months() {}

#[cached(ttl = 30)]
//             ^^ in quotes, such as "30s"
pub async fn number() {}

#[cached(ttl = 30s)]
//             ^^^ in quotes
pub async fn unquoted() {}

#[cached(ttl)]
//       ^^^ in quotes
pub async fn no_value() {}

#[cached(ttl = "30s", refresh_ahead = "soon")]
//                                    ^^^^^^ must be "auto", or a duration
pub async fn lead() {}

#[cached(ttl = "30s", stail = "5m")]
//                    ^^^^^ unknown setting, expected one of `ttl`
pub async fn unknown() {}

#[cached(ttl = "30s", ttl = "5m")]
//                    ^^^ `ttl` is given twice
pub async fn twice() {}

#[cached(ttl = "30s", http)]
//                    ^^^^ exactly one of
pub async fn two_kinds() {}

#[cached(ttl = "30s", tags("top", "product:{id"))]
//                                ^^^^^^^^^^^^^ a `{` is never closed
pub async fn unclosed() {}

#[cached(ttl = "30s", tags("product:id}"))]
//                         ^^^^^^^^^^^^^ a `}` closes nothing
pub async fn unopened() {}

#[cached(ttl = "30s", tags = "top")]
//                    ^^^^ expected a list, as in `tags("one", "two")`
pub async fn no_list() {}

#[cached(ttl = "30s", key_headers("x tenant"))]
//                                ^^^^^^^^^^ names of headers
pub async fn header() {}

#[cached(ttl = "30s", origin_limit = 0)]
//                                   ^ at least 1
pub async fn limit() {}

#[cached(ttl = "30s", public = "yes")]
//                             ^^^^^ must be true or false
pub async fn flag() {}

#[cached(ttl = "30s", public, client_cache)]
//                            ^^^^^^^^^^^^ both `public` and `client_cache`
pub async fn audience() {}

#[cached(ttl = "30s", client_cache, refresh_ahead = "auto")]
//                                  ^^^^^^^^^^^^^ cannot refresh ahead
pub async fn replay() {}

#[invalidates(soft("product:{}"))]
//                 ^^^^^^^^^^^^ needs the name of a path or query parameter
pub async fn write_template() {}

#[invalidates(tag("top"))]
//            ^^^ expected `tags` or `soft`
pub async fn write_unknown() {}
