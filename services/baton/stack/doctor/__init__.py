"""Tries each part that a configuration depends on, and stores nothing in any of them."""
