"""The schema's history: one line of Alembic revisions, each in `versions/REVISION_topic.py`."""
