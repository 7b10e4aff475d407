//! The shop's own schema and SQL at 95% reads, with each page cached as a value.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cache_layer::{Cache, Policy};
use fastrand::Rng;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::database::Server;
use super::traffic::{Visit, Visitor, measure, popular};
use crate::report::{row, table};
use crate::subject::TTL;

macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../demo-service/sql/", $name, ".sql"))
    };
}

const ORDERS: &str = "10000";
const PRODUCTS: i64 = 2000;
const CUSTOMERS: i64 = 500;
const RATE: u32 = 400;
const LENGTH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Purging {
    ByHand,
    Tracked,
    ByTable,
    NoCache,
}

#[derive(Clone, Copy, Debug)]
enum Page {
    Product(i64),
    Top,
    Categories,
    Orders(i64),
    /// The top list, with a customer's favourites.
    Favourites(i64),
}

struct Shop {
    purging: Purging,
    cache: Cache,
    pool: PgPool,
}

pub(super) fn run(server: &Server) -> Result<()> {
    let seed = [sql!("seed_orders"), sql!("seed_order_lines")].concat();
    let scripts = [
        sql!("postgres/schema"),
        sql!("seed_catalogue"),
        &seed.replace("$1", "1").replace("$2", ORDERS),
        sql!("postgres/finish"),
        sql!("migrations/2_favourites"),
        sql!("postgres/follow"),
    ];
    let columns = ["Purging", "Requests a second", "Hit ratio, %", "Reads: p99, ms"];
    let rest = ["Database CPU, µs a request", "Failed"];
    table("The shop at 95% reads", &[&columns[..], &rest].concat());
    for (name, purging) in [
        ("Tags by hand", Purging::ByHand),
        ("Tracked queries", Purging::Tracked),
        ("By table", Purging::ByTable),
        ("No cache", Purging::NoCache),
    ] {
        server.with_database(&scripts, async |url| {
            let shop = Arc::new(Shop::start(purging, url).await?);
            let personal = (1..=CUSTOMERS).flat_map(|id| [Page::Orders(id), Page::Favourites(id)]);
            let pages = (1..=PRODUCTS).map(Page::Product).chain(personal);
            let pages = [Page::Top, Page::Categories].into_iter().chain(pages);
            let pages = pages.take(if purging == Purging::NoCache { 100 } else { usize::MAX });
            let warming = stream::iter(pages).map(|page| shop.read(page, "warming"));
            warming.buffer_unordered(8).try_collect::<Vec<_>>().await?;

            let it = measure(server, vec![shop.clone(); 16], Some(RATE), LENGTH).await?;
            let ratio = shop.cache.stats().route("page").map_or(0.0, |route| {
                100.0 * (route.count("hit") + route.count("stale")) as f64 / route.requests() as f64
            });
            let (rate, p99, cpu) = (it.rate, it.reads.quantile(0.99), it.database_us_a_request);
            let failed = it.failed;
            row!("{name}", "{rate:.0}", "{ratio:.1}", "{p99:.1}", "{cpu:.0}", "{failed}");
            Ok(())
        })?;
    }
    Ok(())
}

impl Shop {
    /// The lists may lag under every way of purging.
    async fn start(purging: Purging, url: &str) -> Result<Self> {
        let cache = Cache::builder().build()?;
        let options = PgPoolOptions::new().min_connections(8).max_connections(8);
        let follow = cache.follow_postgres(url);
        let mapped = |[product, orders, favourites]: [&str; 3]| {
            (follow.clone().table("products", [product]))
                .table("orders", [orders])
                .table("favourites", [favourites])
                .table_soft("categories", ["categories"])
                .table_soft("products", ["categories", "top"])
                .table_soft("orders", ["top"])
                .table_soft("order_lines", ["top"])
        };
        let rows = ["product:{id}", "orders:{customer_id}", "favourites:{customer_id}"];
        let follower = match purging {
            Purging::ByHand => Some(mapped(rows).start().await?),
            Purging::ByTable => Some(mapped(["product", "orders", "favourites"]).start().await?),
            Purging::Tracked => Some(follow.track_queries().start().await?),
            Purging::NoCache => None,
        };
        let pool = match follower.filter(|_| purging == Purging::Tracked) {
            Some(follower) => follower.pool(options, url.parse()?).await?,
            None => options.connect(url).await?,
        };
        Ok(Self { purging, cache, pool })
    }

    /// `route` is the name that it is counted under.
    fn read(self: &Arc<Self>, page: Page, route: &str) -> BoxFuture<'static, Result<usize>> {
        let policy = Policy::ttl(TTL).name(route);
        let (tag, id) = match page {
            Page::Product(id) => ("product", Some(id)),
            Page::Top => ("top", None),
            Page::Categories => ("categories", None),
            Page::Orders(id) => ("orders", Some(id)),
            Page::Favourites(id) => ("favourites", Some(id)),
        };
        let policy = match (self.purging, id) {
            (Purging::Tracked, _) => policy.soft_tracking(id.is_none()),
            (Purging::ByHand, Some(id)) => policy.tag(format!("{tag}:{id}")),
            _ => policy.tag(tag),
        };
        let shop = self.clone();
        Box::pin(async move {
            if shop.purging == Purging::NoCache {
                return shop.load(page).await;
            }
            let (cache, key) = (shop.cache.clone(), format!("{page:?}"));
            let loaded = cache.get_or_load(key, &policy, move || shop.load(page)).await;
            loaded.map_err(|error| anyhow::anyhow!("{error:?}"))
        })
    }

    async fn load(self: Arc<Self>, page: Page) -> Result<usize> {
        let query = match page {
            Page::Product(id) => sqlx::query(sql!("product")).bind(id),
            Page::Top => sqlx::query(sql!("top_products")).bind(None::<&str>),
            Page::Categories => sqlx::query(sql!("categories")),
            Page::Orders(id) => sqlx::query(sql!("orders_of_customer")).bind(id),
            Page::Favourites(id) => {
                self.read(Page::Top, "part").await?;
                sqlx::query(sql!("favourites_of_customer")).bind(id)
            }
        };
        Ok(query.fetch_all(&self.pool).await?.len())
    }

    async fn order(&self, customer: i64, product: i64) -> sqlx::Result<()> {
        let mut transaction = self.pool.begin().await?;
        let order = sqlx::query_scalar(sql!("add_order")).bind(customer);
        let id: i64 = order.fetch_one(&mut *transaction).await?;
        let take = sqlx::query(sql!("take_stock")).bind(product).bind(1_i64);
        take.execute(&mut *transaction).await?;
        let line = sqlx::query(sql!("add_order_line")).bind(id).bind(product);
        line.bind(1_i64).bind(499_i64).execute(&mut *transaction).await?;
        transaction.commit().await
    }
}

impl Visitor for Arc<Shop> {
    async fn visit(&mut self, rng: &mut Rng) -> Result<Visit> {
        let (product, customer) = (popular(rng, PRODUCTS), popular(rng, CUSTOMERS));
        // As `follower.layer()` does for a request.
        cache_layer::outside_loads(async {
            let page = match rng.u8(..100) {
                0..65 => Page::Product(product),
                65..70 => Page::Top,
                70..75 => Page::Categories,
                75..90 => Page::Orders(customer),
                90..95 => Page::Favourites(customer),
                95..99 => return Ok(self.order(customer, product).await.map(|()| Visit::Write)?),
                _ => {
                    let add = sqlx::query(sql!("add_favourite")).bind(customer).bind(product);
                    return Ok(add.execute(&self.pool).await.map(|_| Visit::Write)?);
                }
            };
            Ok(self.read(page, "page").await.map_or(Visit::Failed, |_| Visit::Read))
        })
        .await
    }
}
