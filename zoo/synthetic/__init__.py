"""Made-up slides and tiles for the demo, the tests and the benchmarks."""
