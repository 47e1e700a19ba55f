"""The one training loop, which trials, workers and benchmarks all call."""
