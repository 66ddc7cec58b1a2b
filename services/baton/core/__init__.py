"""Plans, routing, limits and errors. Pure: no I/O, clock or randomness."""
