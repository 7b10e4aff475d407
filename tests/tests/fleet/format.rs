//! The stored format is permanent: these bytes were written by format 1, and must never be edited.

use std::collections::HashMap;

use cache_layer::Policy;
use cache_layer_tests::Redis;
use serde::{Deserialize, Serialize};

use crate::rig::{HOUR, Node, Origin, settings};

const LOG: &str = "shop:1:purges";
const PURGE_OF_TOP: &str = "h1ed6399d707d4e57";
const RESPONSE_KEY: &str = "shop:1:v2:{74318b211011e4226f34a898c140c54c}:entry";
const RESPONSE: &[u8] = b"\
    \x01\x07\x00\x80\xba\xb7\x03\x00\x80\xba\xb7\x03\x00\x00\x00\x01\x03\xab\xac\x8c\xfe\xc0\
    \xab\x90\xd7+\x93\xdc\xd7\xe6\xf2\xbc\xad\xf8\xcb\x01\xd7\x9c\xf5\x83\xd7\xb3\x8e\xeb\
    \x1e\x00\xc8\x01\x05\x0ccontent-type\x19text/plain; charset=utf-8\x06x-shop\x04open\x04\
    date\x1dThu, 01 Jan 2026 00:00:00 GMT\x04etag$W/\"14a029fe7c11f50a1510e373b29c80c3\"\x0e\
    content-length\x012\x00\x03\x01\x03top\x01v0\x8eT\xba\"\xe4\xee\x9b7";
const VALUE_KEY: &str = "shop:1:v2:{f5b5655015f836f84179c0588613194e}:entry";
const VALUE: &[u8] = b"\
    \x01\x07\x00\x80\xba\xb7\x03\x00\x80\xba\xb7\x03\x00\x00\x00\x00\x02\xd7\x9c\xf5\x83\xd7\
    \xb3\x8e\xeb\x1e\xe9\xf9\xfa\x92\xe0\xb9\xa0\xa7\xf8\x01\x00\x81\xa5cents\xcd\x01\xf3\
    g\xba\xd8-VD\xad\xa0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Price {
    cents: u32,
}

fn policy() -> Policy {
    Policy::ttl(HOUR).stale_if_error(HOUR).jitter(false).public().tag("top")
}

/// A node on a purge log of a known epoch.
fn node(redis: &Redis, origin: &Origin) -> Node {
    redis.run(&["ZADD", LOG, "NX", "-7", "epoch", "-1", "floor"]);
    Node::new(settings(&redis.url()).namespace("shop").version("v2"), policy(), origin)
}

fn put(redis: &Redis, key: &str, data: &[u8]) {
    let mut write = redis::cmd("HSET");
    write.arg(&[key, "id", "00000000000000aa", "ttl", "7200000", "data"]).arg(data);
    write.exec(&mut redis.connect().unwrap()).unwrap();
    redis.run(&["PEXPIRE", key, "7100000"]);
}

async fn price(node: &Node, cents: u32) -> u32 {
    let loader = move || async move { Ok::<_, String>(Price { cents }) };
    node.cache.get_or_load("price", &policy(), loader).await.unwrap().cents
}

#[tokio::test]
async fn entries_of_format_1_are_served() {
    let (redis, origin) = (Redis::start(), Origin::default());
    put(&redis, RESPONSE_KEY, RESPONSE);
    put(&redis, VALUE_KEY, VALUE);
    let node = node(&redis, &origin);

    let answer = node.get("/top").await;
    assert_eq!((answer.body.as_str(), answer.header("x-shop")), ("v0", "open"));
    assert!((100..200).contains(&answer.header("age").parse::<u32>().unwrap()));
    assert_eq!(origin.all_loads(), 0);
    assert_eq!(price(&node, 0).await, 499);
}

#[tokio::test]
async fn a_value_of_format_1_that_may_have_lost_a_field_is_a_miss() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Price {
        cents: u32,
        #[serde(skip)]
        id: u32,
    }
    let redis = Redis::start();
    put(&redis, VALUE_KEY, VALUE);
    let cache = node(&redis, &Origin::default()).cache;
    let loader = async || Ok::<_, String>(Price { cents: 499, id: 41 });
    assert_eq!(cache.get_or_load("price", &policy(), loader).await.unwrap().id, 41);
}

#[tokio::test]
async fn a_purge_of_format_1_is_obeyed() {
    let redis = Redis::start();
    put(&redis, VALUE_KEY, VALUE);
    redis.run(&["ZADD", LOG, "5", PURGE_OF_TOP]);
    assert_eq!(price(&node(&redis, &Origin::default()), 0).await, 0);
}

/// The first release tagged a URL as it was spelt, so its entries may lack the tag that a purge names.
#[tokio::test]
async fn an_entry_without_its_urls_normal_tag_is_served_and_still_purged() {
    for purged in ["/café".to_owned(), format!("http://{}/caf%c3%a9", crate::rig::HOST)] {
        let (redis, origin) = (Redis::start(), Origin::default());
        node(&redis, &origin).get("/caf%C3%A9").await;
        put(&redis, &redis.keys("*:entry")[0], RESPONSE);
        let reader = node(&redis, &origin);
        assert_eq!(reader.get("/caf%C3%A9").await.header("x-shop"), "open");

        let written = origin.write();
        reader.cache.invalidate_uri(&purged.parse().unwrap()).await;
        assert_eq!(node(&redis, &origin).get("/caf%C3%A9").await.body, written, "in Redis");
        assert_eq!(reader.get("/caf%C3%A9").await.body, written, "in memory");
    }
}

/// The format's number and the lifetimes come before this. Entries have gained tags and marks after it.
const HEAD: usize = 15;

#[tokio::test]
async fn what_is_written_today_is_format_1() {
    let (redis, origin) = (Redis::start(), Origin::default());
    origin.set_header("x-shop", "open");
    origin.set_header("date", "Thu, 01 Jan 2026 00:00:00 GMT");
    let node = node(&redis, &origin);
    node.get("/top").await;
    price(&node, 499).await;
    node.cache.invalidate_tag("top").await;

    let members: Vec<String> = redis.query(&["ZRANGE", LOG, "0", "-1"]);
    assert_eq!(members, ["epoch", "floor", PURGE_OF_TOP]);
    assert_eq!(redis.keys("*").len(), 3);
    let from = |data: &[u8], start: &[u8]| data.windows(start.len()).position(|it| it == start);
    let response =
        &RESPONSE[from(RESPONSE, b"\xc8\x01").unwrap()..from(RESPONSE, b"\x01v0").unwrap()];
    let value = &VALUE[from(VALUE, b"\x81\xa5").unwrap()..VALUE.len() - 8];
    for (key, data, content) in [(RESPONSE_KEY, RESPONSE, response), (VALUE_KEY, VALUE, value)] {
        let fields: HashMap<String, Vec<u8>> = redis.query(&["HGETALL", key]);
        assert_eq!((fields.len(), fields["id"].len(), &*fields["ttl"]), (3, 16, &b"7200000"[..]));
        assert_eq!(fields["data"][..HEAD], data[..HEAD]);
        assert!(fields["data"].windows(content.len()).any(|it| it == content), "{key}");
    }
}

#[tokio::test]
async fn an_entry_with_any_byte_changed_is_a_miss() {
    let redis = Redis::start();
    for index in 0..VALUE.len() {
        let mut damaged = VALUE.to_vec();
        damaged[index] ^= 1;
        put(&redis, VALUE_KEY, &damaged);
        assert_eq!(price(&node(&redis, &Origin::default()), 0).await, 0, "byte {index}");
    }
}

#[tokio::test]
async fn an_entry_over_the_size_limit_stays_on_its_node() {
    let redis = Redis::start();
    let cache = settings(&redis.url()).memory(1 << 30).max_body(64 << 20).build().unwrap();
    for letter in ["a", "b"] {
        let loader = move || async move { Ok::<_, String>(letter.repeat(16 << 20)) };
        let value = cache.get_or_load("large", &policy(), loader).await.unwrap();
        assert!(value.starts_with('a'));
    }
    assert_eq!([redis.keys("*:entry"), redis.keys("*:lease")].concat(), [""; 0]);
}

#[tokio::test]
async fn an_entry_of_format_1_is_not_served_once_its_route_has_been_off() {
    for is_in_memory in [false, true] {
        let (redis, origin) = (Redis::start(), Origin::default());
        put(&redis, RESPONSE_KEY, RESPONSE);
        let (node, newer) = (node(&redis, &origin), origin.write());
        if is_in_memory {
            assert_eq!(node.get("/top").await.body, "v0");
        }
        for mode in [cache_layer::Mode::Off, cache_layer::Mode::On] {
            node.cache.set_mode(mode).await;
            assert_eq!(node.get("/top").await.body, newer);
        }
    }
}
