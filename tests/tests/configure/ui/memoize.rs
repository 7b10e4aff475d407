use cache_layer::{Cache, memoize};
use std::{collections::HashMap, io};

#[derive(Clone)]
pub struct Pool;

#[memoize(ttl = "1h")]
pub async fn unmarked(cache: &Cache, db: &Pool) {}
//                                        ^^^^ mark this argument `#[unkeyed]`

pub struct Connection;

#[memoize(ttl = "1h")]
pub async fn mutable(_: &Cache, #[unkeyed] _: &mut Connection) {}
//                                            ^^^^^^^^^^^^^^^ pass a handle that can be cloned

  #[memoize(ttl = "1h")]
//^^^^^^^^^^^^^^^^^^^^^^ say which cache to use
pub async fn no_cache() {}

#[memoize(ttl = "1h")]
pub fn not_async(_: &Cache) {}
//  ^^ is for an `async fn`

#[memoize(ttl = "1h", public)]
//                    ^^^^^^ a function has no setting `public`
pub async fn for_requests(_: &Cache) {}

#[memoize(ttl = "1h", tags("article:{slgu}"))]
//                         ^^^^^^^^^^^^^^^^ there is no argument `slgu`
pub async fn misspelt(_: &Cache, _slug: &str) {}

#[memoize(ttl = "1h", tags("user:{result.author}"))]
//                         ^^^^^^^^^^^^^^^^^^^^^^ no field `author`
pub async fn no_field(cache: &Cache) -> Option<(u8,)> {
    None
}

#[memoize(ttl = "1h", tags("user:{id"))]
//                         ^^^^^^^^^^ a `{` is never closed
pub async fn unclosed(_: &Cache) {}

#[memoize(ttl = "1h", tags("user:{_a.b()}"))]
//                         ^^^^^^^^^^^^^^^ write a name and its fields
pub async fn call(_: &Cache, _a: u8) {}

#[memoize(ttl = "1h")]
pub async fn other_error(cache: &Cache) -> Result<u8, std::thread::Builder> {
//                                         ^^^^^^ implement `From<cache_layer::LoadError>`
    Ok(1)
}

#[memoize(ttl = "1h", answers(Missing))]
//                            ^^^^^^^ a batch has no answers
pub async fn batch(_: &Cache, #[batch] _: &[u8]) -> io::Result<HashMap<u8, u8>> {
    Ok(HashMap::new())
}
