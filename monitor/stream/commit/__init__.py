"""Writes outputs, state and offsets in one transaction for all of a worker's shards."""
