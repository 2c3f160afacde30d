"""Spans, conversations and tool calls to records."""
