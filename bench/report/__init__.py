"""Turning saved results into the tables and the chart of docs/explanation/performance.md."""
