//! Allocation counts are exact, so unlike times they can be tested.

use cache_layer_benches::Suite;

/// A case, the allocations of its hit, and the handler without a cache that it must not exceed.
const CEILINGS: &[(&str, u64, &str)] = &[
    ("ttl", 13, "bare"),
    ("http", 13, "bare"),
    ("ttl/browser", 13, "bare/browser"),
    ("http/browser", 13, "bare/browser"),
    ("ttl/spread", 13, "bare/spread"),
    ("http/spread", 13, "bare/spread"),
    ("ttl/1mib", 13, "bare"),
    ("ttl-20-tags", 13, "bare"),
    ("ttl-redis", 13, "bare"),
    ("attribute", 17, "extension"),
    ("get_or_load", 0, "bare"),
];

#[test]
fn a_hit_allocates_no_more_than_it_did_nor_than_the_bare_handler() {
    for &(name, ceiling, floor) in CEILINGS {
        let (hit, bare) = (allocations(name), allocations(floor));
        assert!(bare > 0, "the allocator does not count");
        assert!(hit <= ceiling, "{name} allocates {hit} times a hit, up from {ceiling}");
        assert!(hit <= bare, "{name} allocates {hit} times a hit, and {floor} {bare}");
    }
}

#[test]
fn a_miss_allocates_no_more_than_it_did() {
    // The count includes the request's own, and a share of the index's growth.
    for (name, ceiling) in [("ttl/miss", 62), ("ttl/miss-yield", 64)] {
        let miss = allocations(name);
        assert!(miss > allocations("ttl"), "{name} is no miss");
        assert!(miss <= ceiling, "{name} allocates {miss} times a miss, up from {ceiling}");
    }
}

/// Rounded, since one lookup in a few hundred also makes its thread a copy of a hot entry.
fn allocations(name: &str) -> u64 {
    const HITS: u64 = 1000;
    // The cases count their loads in one static.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut case = Suite::default().case(name).unwrap();
    case(HITS);
    (allocation_counter::measure(|| case(HITS)).count_total + HITS / 2) / HITS
}
