"""What the benchmarks share, and the parts of against-perf."""
