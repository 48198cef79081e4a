"""The HTTP server's metrics."""

from modsieve.engine.metrics import EngineMetrics

_LATENCY_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class ServerMetrics(EngineMetrics):
    """Adds request and connection metrics to the engine's."""

    def __init__(self) -> None:
        super().__init__()
        self.requests = self.add_counter(
            "http_requests_total", "Responses of the classification routes.", route=(), status=()
        )
        self.latency = self.add_histogram(
            "latency_seconds",
            "From a request's arrival to its verdicts; path: early or judged.",
            _LATENCY_BUCKETS,
            "path",
        )
        self.pending_requests = self.add_gauge(
            "http_pending_requests", "Requests waiting for verdicts."
        )
        self.connections = self.add_gauge("http_connections", "Open connections.")
