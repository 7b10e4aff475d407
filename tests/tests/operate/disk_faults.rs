//! The disk store when the process is killed, or the file or the disk lets it down.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use axum::routing::put;
use axum::{Extension, Router};
use cache_layer::{Cache, Policy, Reach, invalidates};
use cache_layer_tests::{Logs, eventually};
use futures_util::FutureExt;

use crate::disk::TIME;
use crate::site::{Site, filled_file, scratch_file, send};

const CHILD_FILE: &str = "CACHE_LAYER_TEST_FILE";
const LAST_WORDS: &str = "kill me: ";

/// In a child of `run_and_kill`, the file to use.
fn child_file() -> Option<PathBuf> {
    std::env::var_os(CHILD_FILE).map(PathBuf::from)
}

/// Blocks the runtime, so that nothing more happens before the kill. Ends if the parent does.
fn wait_for_kill(number: usize) -> ! {
    println!("\n{LAST_WORDS}{number}");
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::abort()
}

/// Runs the current test again in a child, and sends it SIGKILL at its `wait_for_kill`, whose number
/// this returns. `blocks` is the most that its files may have, of 512 bytes each.
fn run_and_kill(file: &Path, blocks: &str) -> usize {
    let mut child = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f "$0"; exec "$@""#, blocks])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env(CHILD_FILE, file)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let number = lines.find_map(|line| line.unwrap().strip_prefix(LAST_WORDS)?.parse().ok());
    child.kill().unwrap();
    let errors = child.wait_with_output().unwrap().stderr;
    number.unwrap_or_else(|| panic!("the child failed: {}", String::from_utf8_lossy(&errors)))
}

/// Since the last call, or the start of the capture.
#[track_caller]
fn assert_one_warning(about: &str) {
    let lines = Logs.lines();
    assert!(
        matches!(&lines[..], [only] if only.contains("WARN") && only.contains(about)),
        "{lines:#?}"
    );
    Logs::capture();
}

/// The site warns once, caches in memory, and purges there.
async fn assert_carries_on_in_memory(site: Site, about: &str) {
    assert_eq!([site.item(0).await, site.item(0).await], ["new", "new"]);
    assert_eq!(site.cache.invalidate_tag("item:0").await, Reach::Everywhere);
    site.item(0).await;
    assert_eq!((site.loads(), site.has_disk()), (2, false));
    site.cache.shutdown().await;
    assert_one_warning(about);
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_purge_that_returned_survives_kill_9() {
    if let Some(file) = child_file() {
        let site = Site::on_disk(&file, "child");
        for id in 100..300 {
            site.item(format!("{id}?pad=20000")).await;
        }
        assert_eq!(site.cache.invalidate_tag("item:1").await, Reach::Everywhere);
        wait_for_kill(0);
    }
    let (_folder, file) = filled_file(2).await;
    run_and_kill(&file, "unlimited");
    let site = Site::on_disk(&file, "new");
    assert_eq!([site.item(0).await, site.item(1).await], ["old", "new"]);
}

/// `PUT /attribute` and `PUT /layer` wait for ever if their body says so.
fn writes(cache: &Cache) -> Router {
    #[invalidates(tags("item:1"))]
    async fn write(script: String) {
        if script == "hang" {
            std::future::pending().await
        }
    }
    Router::new()
        .route("/layer", put(write_uncached).layer(cache.layer(Policy::http())))
        .route("/attribute", put(write))
        .layer(Extension(cache.clone()))
}

/// The edition of item 0 after a crash, which follows a write with `script` and another that overlaps it.
async fn after_a_crash(url: &str, script: &str) -> String {
    if let Some(file) = child_file() {
        let site = Site::on_disk(&file, "child");
        site.item(0).await;
        let router = writes(&site.cache);
        let write = |script| send(&router, "PUT", url, &[], script);
        let mut last = Box::pin(write(script));
        let is_over = (&mut last).now_or_never().is_some();
        write("").await;
        if script != "hang" && !is_over {
            last.await;
        }
        wait_for_kill(0);
    }
    let (_folder, file) = filled_file(1).await;
    run_and_kill(&file, "unlimited");
    let site = Site::on_disk(&file, "new");
    site.item(0).await;
    site.cache.shutdown().await;
    Site::on_disk(&file, "next").item(0).await
}

#[tokio::test]
async fn kill_9_during_an_invalidating_handler_leaves_no_old_entry() {
    assert_eq!(after_a_crash("/attribute", "hang").await, "new");
}

#[tokio::test]
async fn kill_9_during_a_write_through_the_layer_leaves_no_old_entry() {
    assert_eq!(after_a_crash("/layer", "hang").await, "new");
}

#[tokio::test]
async fn kill_9_between_writes_costs_no_entry() {
    assert_eq!(after_a_crash("/attribute", "").await, "old");
}

#[tokio::test]
async fn a_purge_made_after_the_disk_filled_up_survives_kill_9() {
    if let Some(file) = child_file() {
        Logs::capture();
        let site = Site::on_disk(&file, "child");
        assert_eq!(site.item(0).await, "old");
        for id in 100..200 {
            assert_eq!(site.item(format!("{id}?pad=20000")).await, "child");
        }
        eventually("the disk is given up", async || !site.has_disk()).await;
        site.cache.invalidate_tag("item:0").await;
        assert_eq!([site.item(0).await, site.item(0).await], ["child", "child"]);
        assert_eq!(site.loads(), 101);
        assert_one_warning("File too large");
        wait_for_kill(0);
    }
    let (_folder, file) = filled_file(1).await;
    run_and_kill(&file, "1024");
    let site = Site::on_disk(&file, "new");
    assert_eq!((&*site.item(0).await, site.has_disk()), ("new", true));
}

#[tokio::test]
async fn the_purge_that_finds_the_disk_full_survives_kill_9() {
    const ITEMS: usize = 50;
    if let Some(file) = child_file() {
        let site = Site::on_disk(&file, "child");
        for id in 0..ITEMS {
            let padding = (0..400).map(|tag| format!("{id} {tag}"));
            site.cache.invalidate_tags(padding.chain([format!("item:{id}")])).await;
            if site.cache.stats().second_tier_errors() > 0 {
                wait_for_kill(id);
            }
        }
        panic!("the disk never filled up");
    }
    let (_folder, file) = filled_file(ITEMS).await;
    let last = run_and_kill(&file, "1024");
    assert!(last > 0, "some purges should have fitted");
    let site = Site::on_disk(&file, "new");
    for id in 0..=last {
        assert_eq!(site.item(id).await, "new");
    }
}

#[tokio::test]
async fn a_locked_file_gives_one_warning_and_does_not_miss_purges() {
    Logs::capture();
    let (_folder, file) = filled_file(2).await;
    let owner = Site::on_disk(&file, "owner");
    assert_eq!(owner.item(0).await, "old");
    assert_carries_on_in_memory(Site::on_disk(&file, "new"), "locked").await;
    assert_eq!(owner.item(1).await, "old");
    owner.cache.shutdown().await;
    assert_eq!(Site::on_disk(&file, "next").item(0).await, "next");
}

#[tokio::test]
async fn a_locked_out_cache_that_purges_nothing_costs_the_file_nothing() {
    let (_folder, file) = filled_file(1).await;
    let owner = Site::on_disk(&file, "owner");
    owner.item(0).await;
    assert_eq!(Site::on_disk(&file, "new").item(0).await, "new");
    owner.cache.shutdown().await;
    assert_eq!(Site::on_disk(&file, "next").item(0).await, "old");
}

#[tokio::test]
async fn a_purge_after_shutdown_holds_at_the_next_start() {
    let (_folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    site.item(0).await;
    site.cache.shutdown().await;
    site.cache.invalidate_tag("item:0").await;
    assert_eq!(Site::on_disk(&file, "new").item(0).await, "new");
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_left_byte_for_byte() {
    Logs::capture();
    let (_folder, file) = scratch_file();
    let theirs = redb::Database::create(&file).unwrap();
    let transaction = theirs.begin_write().unwrap();
    let table = redb::TableDefinition::<&str, u64>::new("accounts");
    transaction.open_table(table).unwrap().insert("balance", 7).unwrap();
    transaction.commit().unwrap();
    let in_need_of_repair = fs::read(&file).unwrap();
    drop(theirs);

    for bytes in [fs::read(&file).unwrap(), in_need_of_repair, b"cache".into(), vec![0; 10_000]] {
        fs::write(&file, &bytes).unwrap();
        assert_carries_on_in_memory(Site::on_disk(&file, "new"), "not a cache-layer file").await;
        assert!(fs::read(&file).unwrap() == bytes);
    }
}

#[tokio::test]
async fn a_path_that_cannot_be_opened_gives_one_warning_that_names_it() {
    Logs::capture();
    let (folder, _) = scratch_file();
    for path in [folder.path().to_owned(), folder.path().join("absent/cache.bin")] {
        assert_carries_on_in_memory(Site::on_disk(&path, "new"), path.to_str().unwrap()).await;
    }
}

#[tokio::test]
async fn a_damaged_file_gives_one_warning_and_works_again_at_the_next_start() {
    Logs::capture();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 3),
        |bytes| bytes[4096..].fill(0xa5),
        |bytes| bytes[8192..].fill(0xff),
    ];
    for damage in damages {
        let (_folder, file) = filled_file(20).await;
        edit(&file, damage);
        assert_carries_on_in_memory(Site::on_disk(&file, "new"), "cache.bin").await;
        let site = Site::on_disk(&file, "next");
        assert_eq!((&*site.item(0).await, site.has_disk()), ("next", true));
    }
}

#[tokio::test]
async fn no_damaged_page_brings_a_purged_entry_back() {
    let (_folder, file) = filled_file(2).await;
    let site = Site::on_disk(&file, "unused");
    site.cache.invalidate_tag("item:1").await;
    site.cache.shutdown().await;
    let (whole, mut random) = (fs::read(&file).unwrap(), fastrand::Rng::with_seed(1));
    let mut noticed = 0;
    for page in (4096..whole.len()).step_by(4096).flat_map(|page| [page; 3]) {
        let mut bytes = whole.clone();
        bytes[page + random.usize(..32)] ^= 1 << random.u8(..8);
        fs::write(&file, bytes).unwrap();
        let site = Site::on_disk(&file, "new");
        assert_eq!(site.item(1).await, "new");
        assert_eq!(site.item(0).await, if site.has_disk() { "old" } else { "new" });
        noticed += usize::from(!site.has_disk());
        site.cache.shutdown().await;
    }
    assert!(noticed > 5, "only {noticed} of the flips hit a page in use");
}

#[tokio::test]
async fn damage_while_the_cache_runs_fails_no_request() {
    Logs::capture();
    let (_folder, file) = scratch_file();
    let site = Site::on_disk(&file, "old");
    // More than redb keeps in memory.
    for id in 0..10 {
        site.item(format!("{id}?pad=1000000")).await;
    }
    site.cache.shutdown().await;

    let site = Site::on_disk(&file, "new");
    eventually("the file is open", async || site.has_disk()).await;
    // On a busy machine, opening it may have been late.
    Logs::capture();
    edit(&file, |bytes| bytes[8192..].fill(0xff));
    for id in 0..10 {
        site.item(format!("{id}?pad=1000000")).await;
    }
    assert!(!site.has_disk() && site.loads() > 0);
    assert_one_warning("cache.bin");
}

#[tokio::test]
async fn the_file_starts_empty_after_the_clock_went_back_or_the_format_changed() {
    let an_hour_later: fn(&mut Vec<u8>) = |bytes| {
        let time = i64::from_le_bytes(bytes[TIME].try_into().unwrap());
        bytes[TIME].copy_from_slice(&(time + 3_600_000).to_le_bytes());
    };
    for change in [an_hour_later, |bytes| bytes[16] += 1] {
        let (_folder, file) = filled_file(1).await;
        edit(&file, change);
        for edition in ["new", "next"] {
            let site = Site::on_disk(&file, edition);
            assert_eq!((&*site.item(0).await, site.has_disk()), ("new", true));
            site.cache.shutdown().await;
        }
    }
}
