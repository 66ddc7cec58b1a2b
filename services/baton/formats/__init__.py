"""The files that people write and read: workflows, input rows and results."""
