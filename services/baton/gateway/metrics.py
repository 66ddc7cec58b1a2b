"""What the gateway tells Prometheus, for both protocols together."""

from prometheus_client import Counter, Gauge

REQUESTS = Counter("baton_api_requests", "Requests by RPC, refused ones included.", ["method"])
OPEN = Gauge("baton_api_requests_open", "Requests being served, waits and streams included.")
ERRORS = Counter("baton_api_errors", "Requests that ended in an error, by its code.", ["code"])
