"""Which worker owns which shard, and how a shard changes hands."""
