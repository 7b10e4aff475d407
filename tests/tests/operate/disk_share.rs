//! How much of its size limit the disk store fills with entries.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cache_layer::{Cache, Policy, Reach};
use cache_layer_tests::eventually;

use crate::site::{HOUR, MIB, scratch_file};

async fn open(file: &Path, limit: u64) -> Cache {
    let cache = Cache::builder().disk(file, limit).build().unwrap();
    purge(&cache, "other").await;
    cache
}

async fn purge(cache: &Cache, key: &str) {
    let is_durable = async || cache.invalidate_key(key).await == Reach::Everywhere;
    eventually("the file has the purge", is_durable).await;
}

/// Stores a value of about `length` bytes, and returns whether it had to be loaded.
async fn load(cache: &Cache, id: usize, length: usize) -> bool {
    let loads = || cache.stats().routes().iter().map(|route| route.loads()).sum::<u64>();
    let (before, loader) = (loads(), move || async move { Ok::<_, ()>("a".repeat(length)) });
    cache.get_or_load(id.to_string(), &Policy::ttl(HOUR), loader).await.unwrap();
    loads() > before
}

/// Writes what waits. A store that had given up would have emptied the file.
async fn close(cache: Cache, file: &Path, limit: u64) {
    cache.shutdown().await;
    assert!((4096..=limit).contains(&fs::metadata(file).unwrap().len()));
}

/// The percentage of `limit` that values of this length have after a restart, once the file is full.
async fn share(limit: u64, length: usize) -> u64 {
    let (_folder, file) = scratch_file();
    // Each run writes less than the queue holds, so that every entry reaches the file.
    let per_run = (limit / 3).min(20 * MIB) as usize / (length + 300);
    let ids = Vec::from_iter(0..limit as usize * 5 / 6 / length);
    for run in ids.chunks(per_run) {
        let cache = open(&file, limit).await;
        for &id in run {
            load(&cache, id, length).await;
        }
        close(cache, &file, limit).await;
    }
    let (cache, mut kept) = (open(&file, limit).await, 0);
    for id in &ids {
        kept +=
            usize::from(cache.get::<String>(id.to_string(), &Policy::ttl(HOUR)).await.is_some());
    }
    assert!(kept < ids.len(), "the file never filled up");
    (100 * kept * length) as u64 / limit
}

#[tokio::test]
async fn entries_get_most_of_the_file() {
    for (limit, length, least) in
        [(8 * MIB, 100_000, 65), (2 * MIB + 999, 2100, 55), (2 * MIB, 1024, 51)]
    {
        let share = share(limit, length).await;
        assert!(share >= least, "{share}% with values of {length} bytes");
    }
}

/// Such entries leave their pages partly empty, and each large one evicts many.
#[tokio::test]
async fn a_full_file_survives_replacements_and_a_change_of_sizes() {
    let (_folder, file) = scratch_file();
    let mut random = fastrand::Rng::with_seed(1);
    for ids in [0..400, 200..600, 400..800, 600..1000, 1000..1020] {
        let cache = open(&file, MIB).await;
        for id in ids {
            // Two thirds of the small ones have expired by the next run, which replaces them.
            let policy =
                Policy::ttl(if id < 1000 && id % 3 > 0 { Duration::from_millis(20) } else { HOUR });
            let length = if id < 1000 { random.usize(..1200) } else { 15_000 };
            let loader = move || async move { Ok::<_, ()>("a".repeat(length)) };
            cache.get_or_load(id.to_string(), &policy, loader).await.unwrap();
        }
        close(cache, &file, MIB).await;
    }
    let cache = open(&file, MIB).await;
    assert_eq!([load(&cache, 1019, 0).await, load(&cache, 0, 0).await], [false, true]);
}

#[tokio::test]
async fn purges_and_entries_outlast_the_last_step_of_growth() {
    let (_folder, file) = scratch_file();
    let (limit, length) = (4 * MIB, 50_000);
    let cache = open(&file, limit).await;
    for id in 0..50 {
        load(&cache, id, length).await;
        if id % 2 == 0 {
            purge(&cache, &id.to_string()).await;
        }
    }
    close(cache, &file, limit).await;
    let cache = open(&file, limit).await;
    for id in (1..50).step_by(2).chain((0..50).step_by(2)) {
        assert_eq!(load(&cache, id, length).await, id % 2 == 0, "{id}");
    }
}

#[tokio::test]
#[ignore = "it only measures"]
async fn the_share_by_size() {
    for bytes in [100, 1 << 10, 4 << 10, 16 << 10, 64 << 10] {
        println!("values of {bytes} bytes fill {}% of 4 MiB", share(4 * MIB, bytes).await);
    }
}
