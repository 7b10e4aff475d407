//! The benchmarks with no peers.

fn main() -> anyhow::Result<()> {
    cache_layer_benches::command::main(Default::default(), None)
}
