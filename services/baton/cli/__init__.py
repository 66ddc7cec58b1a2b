"""The `baton` command. Its modules import little until a command runs."""
