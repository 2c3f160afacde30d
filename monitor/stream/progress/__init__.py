"""Arrival time: how far each shard has come, and how the workers tell each other."""
