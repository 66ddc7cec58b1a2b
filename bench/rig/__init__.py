"""What the benchmarks of the whole stack share: servers, a meter, and the form of results."""

import os

# Before gRPC loads: its fork handlers would run, and complain, each time that a server is started.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
