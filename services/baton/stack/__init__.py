"""Running services in this process: one, some or all, with the same code."""
