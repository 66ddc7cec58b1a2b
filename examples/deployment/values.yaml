# The chart's values for this folder: its modules, and where the Dockerfile puts them.
config:
  tools:
    python: [returns]
    path: [/opt/code]
