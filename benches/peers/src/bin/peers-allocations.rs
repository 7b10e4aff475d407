//! The sections of `peers` that watch the heap. Counting slows the allocator, so they run apart.

use cache_layer_benches::heap::Heap;

fn main() -> anyhow::Result<()> {
    cache_layer_benches::command::main(cache_layer_peers::SUITE, Some(meter))
}

fn meter(work: &mut dyn FnMut()) -> Heap {
    let used = allocation_counter::measure(work);
    Heap { allocations: used.count_total, held: used.bytes_current, peak: used.bytes_max }
}
