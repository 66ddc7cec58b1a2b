"""The memory service: keeps notes, verified plans and lessons, and recalls them."""
