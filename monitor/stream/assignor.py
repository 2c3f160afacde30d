"""Shares the shards between workers: evenly, and so that few move when a worker joins or leaves."""

from collections.abc import Collection

from xxhash import xxh3_64_intdigest


def share(homes: int, members: Collection[str]) -> dict[str, list[int]]:
    """Rendezvous hashing with quotas. It remembers nothing, so a returning worker gets its share."""
    shares: dict[str, list[int]] = {member: [] for member in members}
    least, spare = divmod(homes, len(members))
    bids = sorted(
        (xxh3_64_intdigest(member.encode(), shard), shard, member) for shard in range(homes) for member in members
    )
    free = set(range(homes))
    for _, shard, member in bids:
        held = len(shares[member])
        if shard in free and (held < least or (held == least and spare)):
            spare -= held == least
            shares[member].append(shard)
            free.remove(shard)
    return shares
