"""Reads partitions, and knows when their records arrived."""
