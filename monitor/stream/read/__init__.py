"""Reads partitions, and learns when their records arrived."""
