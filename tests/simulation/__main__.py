"""`python -m tests.simulation SEED` tells one seed's story. `FIRST LAST` searches a range."""

import sys

from tests.simulation.world import World, simulate

first, *last = map(int, sys.argv[1:])
if last:
    events = sum(simulate(seed).events for seed in range(first, last[0] + 1))
    print(f"Every guarantee held through {events:,} events.")
else:
    print(World(first, print).run().oracle.state.result)
