//! A stored value is held to the policy that reads it, and to the latest `set`.

use std::convert::Infallible;

use cache_layer::{Cache, Policy};

use crate::client::{cache, seconds, wait};
use crate::origin::Origin;

async fn read(cache: &Cache, key: &str, policy: &Policy, db: &Origin) -> usize {
    let db = db.clone();
    let load = async move || Ok::<_, Infallible>(db.call().await);
    cache.get_or_load(key, policy, load).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_shortens_a_stored_value() {
    let (cache, db) = (cache(), Origin::default());
    let [long, short] = [3600, 10].map(|ttl| Policy::ttl(seconds(ttl)).early_refresh(false));
    read(&cache, "price", &long, &db).await;
    wait(9).await;
    assert_eq!(read(&cache, "price", &short, &db).await, 1);
    wait(2).await;
    assert_eq!(cache.get::<usize>("price", &short).await, None);
    assert_eq!(read(&cache, "price", &long, &db).await, 1);
    assert_eq!(read(&cache, "price", &short, &db).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_lacks_one_of_the_readers_tags_is_loaded_again() {
    let (cache, db, policy) = (cache(), Origin::default(), Policy::ttl(seconds(3600)));
    read(&cache, "price", &policy, &db).await;
    assert_eq!(read(&cache, "price", &policy.clone().tag("prices"), &db).await, 2);
    assert_eq!(read(&cache, "price", &policy, &db).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_was_queued_before_a_set_does_not_overwrite_it() {
    let (cache, db) = (Cache::builder().origin_limit(1).build().unwrap(), Origin::default());
    db.desk().delay = seconds(2);
    for policy in [Policy::ttl(seconds(3600)), Policy::ttl(seconds(3600)).single_flight(false)] {
        cache.invalidate_all().await;
        tokio::join!(
            read(&cache, "other", &policy, &db),
            read(&cache, "price", &policy, &db),
            async {
                wait(1).await;
                cache.set("price", &policy, 499_usize).await;
            }
        );
        wait(10).await;
        assert_eq!(cache.get::<usize>("price", &policy).await, Some(499));
    }
}
