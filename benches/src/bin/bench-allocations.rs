//! Counts allocations for `bench`. It is a program apart because counting slows the allocator.

fn main() -> anyhow::Result<()> {
    let mut case =
        cache_layer_benches::Suite::default().case(&std::env::args().nth(2).unwrap_or_default())?;
    case(1000);
    println!("{}", allocation_counter::measure(|| case(1000)).count_total as f64 / 1000.0);
    Ok(())
}
