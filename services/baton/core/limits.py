"""Every fixed limit. Each is far above real use, and a refusal names the one that was passed."""

KIB = 1024
MIB = 1024 * KIB

# Values
MAX_VALUE_BYTES = 32 * MIB
"""A task's input, or a step's output, as JSON."""
INLINE_VALUE_BYTES = 4 * KIB
"""Larger values travel by reference."""

# Plans

# Templates and files

# Running tasks

# Sandbox

# Inference

# Memory

# Broker
