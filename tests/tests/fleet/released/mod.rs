//! What commit `cfec7be` stored still opens. `scripts/write-fixtures` wrote the fixtures.

mod site;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use cache_layer::{Cache, CacheBuilder, Reach};
use cache_layer_tests::{Memcached, Redis, eventually};

use self::site::{DISK_BYTES, Dump, Site};

fn bytes(text: &str) -> Vec<u8> {
    text.chars().map(|it| u8::try_from(it).unwrap()).collect()
}

async fn assert_opens(builder: CacheBuilder) -> Site {
    let site = Site::new(builder, "new");
    let purge = async |tag| site.cache.invalidate_tag(tag).await == Reach::Everywhere;
    eventually("the backend answers", async || purge("probe").await).await;
    assert_eq!(site.editions().await, ["old", "old", "old", "new", "new"]);
    assert!(purge("item:1").await);
    assert_eq!(site.editions().await, ["new"; 5]);
    site
}

async fn assert_is_switched_off(site: &Site) {
    let is_off = async || !site.page("/switched/1").await.1;
    eventually("the stored switch holds", is_off).await;
    assert!(site.page("/items/1").await.1);
}

#[tokio::test]
async fn entries_purges_and_switches_in_redis() {
    let redis = Redis::start();
    for words in serde_json::from_str::<Dump>(include_str!("cfec7be/redis.json")).unwrap() {
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(words.iter().map(|word| bytes(word))));
        command.exec(&mut redis.connect().unwrap()).unwrap();
    }
    assert_is_switched_off(&assert_opens(Cache::builder().redis(redis.url())).await).await;
}

#[tokio::test]
async fn entries_purges_and_switches_in_memcached() {
    let memcached = Memcached::start();
    let mut stream = BufReader::new(TcpStream::connect(memcached.address()).unwrap());
    for item in serde_json::from_str::<Dump>(include_str!("cfec7be/memcached.json")).unwrap() {
        let (data, mut reply) = (bytes(&item[3]), String::new());
        let head = format!("set {} {}\r\n", item[..3].join(" "), data.len());
        stream.get_mut().write_all(&[head.as_bytes(), &data, b"\r\n"].concat()).unwrap();
        stream.read_line(&mut reply).unwrap();
        assert_eq!(reply, "STORED\r\n");
    }
    let site = assert_opens(Cache::builder().memcached([memcached.address()])).await;
    assert_is_switched_off(&site).await;
}

#[tokio::test]
async fn entries_and_purges_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cache.bin");
    std::fs::write(&file, include_bytes!("cfec7be/disk.bin")).unwrap();
    assert_opens(Cache::builder().disk(file, DISK_BYTES)).await;
}
