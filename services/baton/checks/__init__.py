"""Judging outputs: what the executor and the verifier both do."""
