"""Baton beside other durable engines. Each `on_*` module runs the workloads on one of them."""
