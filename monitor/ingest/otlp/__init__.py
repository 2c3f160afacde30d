"""OTLP/HTTP intake: tool spans become records on the actions topic."""

from monitor.ingest.otlp.server import serve

__all__ = ["serve"]
