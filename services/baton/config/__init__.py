"""Settings, and reading them from a file and the environment."""
