"""Runs steps: model turns, tools and sandboxed code."""
