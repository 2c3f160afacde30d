"""A session's standing: its flag, its failure modes and its reviews."""
