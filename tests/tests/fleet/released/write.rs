//! Writes the fixtures into the current folder. `scripts/write-fixtures` builds it against a release.

mod site;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use cache_layer::{Cache, CacheBuilder, Mode, Reach};
use cache_layer_tests::{Memcached, Redis, eventually};

use self::site::{DISK_BYTES, Dump, Site};

async fn fill(builder: CacheBuilder) {
    let site = Site::new(builder, "old");
    let purge = async |tag| site.cache.invalidate_tag(tag).await == Reach::Everywhere;
    eventually("the backend answers", async || purge("probe").await).await;
    site.editions().await;
    assert!(purge("item:2").await);
    site.cache.set_route_mode("/switched/{id}", Mode::Off).await;
    site.cache.shutdown().await;
}

fn text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn dump_redis(redis: &Redis) -> Dump {
    let mut commands = Vec::new();
    for key in redis.keys("*") {
        let list = |command: &[&str]| redis.query::<Vec<Vec<u8>>>(command).into_iter();
        let (name, arguments): (_, Vec<_>) = match &*redis.query::<String>(&["TYPE", &key]) {
            "hash" => ("HSET", list(&["HGETALL", &key]).collect()),
            "zset" => ("ZADD", list(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]).rev().collect()),
            other => panic!("{key} is a {other}"),
        };
        let arguments = arguments.iter().map(|it| text(it));
        commands.push([name.into(), key.clone()].into_iter().chain(arguments).collect());
        if let left @ 1.. = redis.query::<i64>(&["PTTL", &key]) {
            commands.push(vec!["PEXPIRE".into(), key, left.to_string()]);
        }
    }
    commands
}

fn dump_memcached(memcached: &Memcached) -> Dump {
    let mut stream = BufReader::new(TcpStream::connect(memcached.address()).unwrap());
    let item = |key: String| {
        write!(stream.get_mut(), "mg {key} t f v\r\n").unwrap();
        let mut line = String::new();
        stream.read_line(&mut line).unwrap();
        let ["VA", length, left, flags] = *Vec::from_iter(line.split_whitespace()) else {
            panic!("{line}");
        };
        let mut data = vec![0; length.parse::<usize>().unwrap() + 2];
        stream.read_exact(&mut data).unwrap();
        vec![key, flags[1..].into(), left[1..].replace("-1", "0"), text(&data[..data.len() - 2])]
    };
    memcached.keys().into_iter().map(item).collect()
}

#[tokio::main]
async fn main() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    fill(Cache::builder().redis(redis.url())).await;
    fill(Cache::builder().memcached([memcached.address()])).await;
    fill(Cache::builder().disk("disk.bin", DISK_BYTES)).await;
    for (name, dump) in [("redis", dump_redis(&redis)), ("memcached", dump_memcached(&memcached))] {
        fs::write(format!("{name}.json"), serde_json::to_string_pretty(&dump).unwrap()).unwrap();
    }
    // The time of the last write, so that it is in no machine's future.
    let mut bytes = fs::read("disk.bin").unwrap();
    bytes[32..40].fill(0);
    fs::write("disk.bin", bytes).unwrap();
}
