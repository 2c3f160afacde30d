"""OTLP/HTTP intake: tool spans become records on the actions topic."""

from monitor.otlp.server import serve

__all__ = ["serve"]
