"""A shard's stored state, and the topics that it belongs to."""
