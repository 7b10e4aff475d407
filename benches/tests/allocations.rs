//! Allocation counts are exact, so unlike times they can be tested.

use cache_layer_benches::Suite;

/// Lower a count when a change saves an allocation.
const CEILINGS: [(&str, u64); 8] = [
    ("ttl", 13),
    ("http", 13),
    ("ttl/browser", 13),
    ("http/browser", 13),
    ("ttl-20-tags", 13),
    ("ttl/1mib", 13),
    ("ttl-redis", 13),
    ("get_or_load", 0),
];

#[test]
fn a_hit_allocates_no_more_than_it_did_nor_than_the_bare_handler() {
    const HITS: u64 = 100;
    let count = |name| {
        let mut case = Suite::default().case(name).unwrap();
        case(HITS);
        let none = allocation_counter::measure(|| case(0)).count_total;
        (allocation_counter::measure(|| case(HITS)).count_total - none).div_ceil(HITS)
    };
    let bare = count("bare");
    assert!(bare > 0, "the allocator does not count");
    for (name, ceiling) in CEILINGS {
        let each = count(name);
        assert!(each <= ceiling, "{name} allocates {each} times a hit, up from {ceiling}");
        assert!(each <= bare, "{name} allocates {each} times a hit, and the bare handler {bare}");
    }
}
