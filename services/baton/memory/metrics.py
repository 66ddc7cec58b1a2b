"""What the memory service tells Prometheus."""

from prometheus_client import Counter, Histogram

RECALLS = Counter(
    "baton_memory_recalls_total",
    "Goals looked up, by what was found: plan, draft, hints or nothing.",
    ["found"],
)
SEARCH_SECONDS = Histogram("baton_memory_search_seconds", "Time to search notes, models included.")
CHANGES = Counter(
    "baton_memory_changes_total",
    "Entries by kind, and by what befell them: added, merged, retired, evicted or forgotten.",
    ["kind", "change"],
)
