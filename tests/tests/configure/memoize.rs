//! `#[memoize]`.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::{Arc, Mutex};

use axum::{Router, routing};
use cache_layer::{Cache, KeyPart, LoadError, Policy, memoize};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::client::{cache, get, seconds, wait};
use crate::origin::Origin;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Article {
    load: usize,
    author_id: u64,
}

#[derive(Debug)]
enum Error {
    NotFound,
    Gone(#[expect(dead_code)] String),
    Database,
    Cache(LoadError),
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        Self::Cache(error)
    }
}

fn slow() -> (Cache, Origin) {
    let origin = Origin::default();
    origin.desk().delay = seconds(1);
    (cache(), origin)
}

#[memoize(
    ttl = "1h",
    tags("article:{slug}", "user:{result.author_id}"),
    answers(Error::NotFound, Error::Gone(_) => Error::Gone(slug.into()))
)]
async fn article(
    cache: &Cache,
    #[unkeyed] db: &Origin,
    slug: &str,
) -> Result<Option<Article>, Error> {
    let load = db.call().await;
    match slug {
        "none" => return Ok(None),
        "gone" => Err(Error::Gone(slug.into()))?,
        "broken" => Err(Error::Database)?,
        "slow" => wait(60).await,
        _ if slug.starts_with("missing") => Err(Error::NotFound)?,
        _ => {}
    }
    Ok(Some(Article { load, author_id: 7 }))
}

#[tokio::test(start_paused = true)]
async fn calls_share_a_load_by_their_arguments_and_are_purged_by_templates() {
    let (cache, db) = slow();
    let load = async |slug| article(&cache, &db, slug).await.unwrap().unwrap().load;
    assert_eq!(join_all([load("a"), load("a"), load("b")]).await, [1, 1, 2]);
    cache.invalidate_tag("article:a").await;
    assert_eq!([load("a").await, load("b").await], [3, 2]);
    cache.invalidate_tag("user:7").await;
    assert_eq!([load("a").await, load("b").await], [4, 5]);
    let stats = cache.stats();
    assert_eq!(stats.routes()[0].name(), "configure::memoize::article");
}

#[tokio::test(start_paused = true)]
async fn an_answer_reaches_every_caller_and_lasts_like_none() {
    let (cache, db) = slow();
    let ask = |slug| article(&cache, &db, slug);
    for _ in 0..2 {
        let results = join_all(["missing", "missing", "gone", "gone", "none"].map(ask)).await;
        let expected =
            r#"[Err(NotFound), Err(NotFound), Err(Gone("gone")), Err(Gone("gone")), Ok(None)]"#;
        assert_eq!((format!("{results:?}"), db.calls()), (expected.into(), 3));
    }
    cache.invalidate_tag("article:missing").await;
    ask("missing").await.unwrap_err();
    assert_eq!(db.calls(), 4);
    wait(5).await;
    join_all(["missing", "gone", "none"].map(ask)).await;
    assert_eq!(db.calls(), 7);
}

#[tokio::test(start_paused = true)]
async fn answers_do_not_open_the_breaker() {
    let (cache, db) = slow();
    for number in 0..100 {
        let result = article(&cache, &db, &format!("missing-{number}")).await;
        assert!(matches!(result, Err(Error::NotFound)), "{result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_comes_back_as_the_functions_own_error() {
    let (cache, db) = slow();
    let results = join_all(["broken", "broken", "slow"].map(|it| article(&cache, &db, it))).await;
    use {Error::*, LoadError::*};
    assert!(matches!(results[..], [Err(Database), Err(Cache(Coalesced)), Err(Cache(Timeout))]));
}

#[tokio::test(start_paused = true)]
async fn every_caller_gets_an_error_that_can_be_cloned() {
    #[memoize(ttl = "1h", map_error = |error| error.to_string())]
    async fn fails(cache: Cache, delay: u64) -> Result<u8, String> {
        wait(delay).await;
        Err("no database".into())
    }
    let cache = cache();
    let errors = join_all([1, 1, 60].map(|delay| fails(cache.clone(), delay))).await;
    assert_eq!(
        errors,
        ["no database", "no database", "the load timed out"].map(|it| Err(it.into()))
    );
}

#[tokio::test(start_paused = true)]
async fn sqlxs_own_error_can_be_an_answer() {
    #[memoize(ttl = "1h", answers(sqlx::Error::RowNotFound), map_error = |it| sqlx::Error::Io(it.into()))]
    async fn row(cache: &Cache) -> sqlx::Result<u8> {
        Err(sqlx::Error::RowNotFound)
    }
    assert!(matches!(row(&cache()).await, Err(sqlx::Error::RowNotFound)));
}

#[derive(Clone)]
struct Repository {
    cache: Cache,
    db: Origin,
    batches: Arc<Mutex<Vec<Vec<u64>>>>,
}

#[derive(Clone)]
struct Viewer(u64, #[expect(dead_code)] &'static str);

impl KeyPart for Viewer {
    fn key_part(&self) -> impl Serialize {
        self.0
    }
}

trait Counts {
    async fn count(&self) -> usize;
}

impl Counts for Repository {
    #[memoize(cache = self.cache, ttl = "1h")]
    async fn count(#[unkeyed] &self) -> usize {
        self::wait(0).await;
        self.db.call().await
    }
}

impl Repository {
    fn new() -> Self {
        Self { cache: cache(), db: Origin::default(), batches: Arc::default() }
    }

    #[memoize(cache = self.cache, ttl = "1h")]
    async fn count_of<T: Serialize + Hash + Clone + Send + Sync + 'static>(
        #[unkeyed] self: &Arc<Self>,
        value: T,
    ) -> usize {
        self.db.call().await
    }

    #[memoize(cache = self.cache, ttl = "1h", tags("user:{result.author_id}", "feed:{viewer.0}"))]
    async fn feed(
        #[unkeyed] &self,
        #[key] viewer: &Viewer,
        topic: Option<&str>,
        (from, mut to): (u64, u64),
    ) -> io::Result<Arc<Vec<Article>>> {
        to += topic.map_or(0, str::len) as u64;
        let load = self.db.call().await;
        Ok(Arc::new((from..to).map(|author_id| Article { load, author_id }).collect()))
    }

    #[memoize(cache = self.cache, ttl = "1h", tags("{language}:{ids}", "user:{result.author_id}"))]
    async fn many(
        #[unkeyed] &self,
        language: &str,
        #[batch] ids: &[u64],
    ) -> io::Result<HashMap<u64, Article>> {
        self.batches.lock().unwrap().push(ids.to_vec());
        let article = |&id: &u64| (id, Article { load: language.len(), author_id: 10 * id });
        Ok(ids.iter().filter(|&&id| id != 0).map(article).collect())
    }

    #[memoize(cache = self.cache, ttl = "1h")]
    async fn squares(#[unkeyed] self, #[batch] ids: Vec<u64>) -> HashMap<u64, u64> {
        self.batches.lock().unwrap().push(ids.clone());
        ids.into_iter().map(|id| (id, id * id)).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn methods_type_arguments_and_arguments_that_encode_alike_stay_apart() {
    let repository = Arc::new(Repository::new());
    for _ in 0..2 {
        let counts = [
            repository.count().await,
            repository.count_of(1_u8).await,
            repository.count_of(1_i8).await,
            repository.count_of(None::<Option<u8>>).await,
            repository.count_of(Some(None::<u8>)).await,
            repository.count_of(("a", "bc")).await,
            repository.count_of(("ab", "c")).await,
        ];
        assert_eq!(counts, [1, 2, 3, 4, 5, 6, 7]);
    }
}

#[tokio::test(start_paused = true)]
#[deny(unused_braces)]
async fn an_argument_may_be_an_impl_trait() {
    #[rustfmt::skip]
    #[memoize(ttl = "1h")]
    async fn length(cache: &Cache, text: impl Into<String> + Clone + Hash + Serialize + Send + 'static) -> usize { text.into().len() }
    let cache = cache();
    assert_eq!([length(&cache, "one").await, length(&cache, String::from("three")).await], [3, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_type_of_the_applications_that_is_called_cache_is_part_of_the_key() {
    mod geo {
        #[derive(Clone, Hash, serde::Serialize)]
        pub struct Cache(pub u8);

        impl cache_layer::KeyPart for Cache {
            fn key_part(&self) -> impl serde::Serialize {
                self.0
            }
        }
    }
    #[memoize(ttl = "1h")]
    async fn unmarked(cache: &Cache, hidden: &geo::Cache) -> u8 {
        hidden.0
    }
    #[memoize(ttl = "1h", cache = cache)]
    async fn marked(#[key] hidden: geo::Cache, cache: Cache) -> u8 {
        hidden.0
    }
    let cache = cache();
    for id in [1, 2] {
        let hidden = geo::Cache(id);
        assert_eq!([unmarked(&cache, &hidden).await, marked(hidden, cache.clone()).await], [id; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_is_tagged_with_its_members() {
    let repository = Repository::new();
    let load = async |viewer| repository.feed(&viewer, Some("a"), (1, 3)).await.unwrap()[2].load;
    assert_eq!([load(Viewer(1, "a")).await, load(Viewer(1, "b")).await], [1, 1]);
    for (tag, expected) in [("user:4", 1), ("user:3", 2), ("feed:1", 3)] {
        repository.cache.invalidate_tag(tag).await;
        assert_eq!(load(Viewer(1, "a")).await, expected);
    }
    assert_eq!(load(Viewer(2, "a")).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_batch_loads_only_what_is_missing_and_tags_each_id() {
    let repository = Repository::new();
    assert_eq!(repository.many("en", &[0, 1, 2]).await.unwrap().len(), 2);
    repository.many("en", &[0, 1, 2, 3]).await.unwrap();
    repository.cache.invalidate_tags(["en:0", "user:20"]).await;
    repository.many("en", &[0, 1, 2, 3]).await.unwrap();
    assert_eq!(repository.many("swe", &[1]).await.unwrap()[&1].load, 3);
    repository.clone().squares(vec![2]).await;
    assert_eq!(repository.clone().squares(vec![2, 3]).await, HashMap::from([(2, 4), (3, 9)]));
    let expected: [&[u64]; 6] = [&[0, 1, 2], &[3], &[0, 2], &[1], &[2], &[3]];
    assert_eq!(*repository.batches.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn its_tags_bubble_up_to_the_page() {
    let (cache, db) = slow();
    let (inner, layer) = (cache.clone(), cache.layer(Policy::ttl(seconds(3600))));
    let page =
        move || async move { article(&inner, &db, "a").await.unwrap().unwrap().load.to_string() };
    let app = Router::new().route("/", routing::get(page)).layer(layer);
    get(&app, "/").await.is("1", "stored");
    cache.invalidate_tag("user:7").await;
    get(&app, "/").await.is("2", "stored");
}
