"""What the benchmarks of the whole stack share: servers, a meter, and the form of results."""
