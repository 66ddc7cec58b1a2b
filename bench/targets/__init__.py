"""Baton alone: one quick benchmark for each claim that needs no peer."""
