//! The benchmarks with the peers.

fn main() -> anyhow::Result<()> {
    cache_layer_benches::command::main(cache_layer_peers::SUITE, None)
}
