"""The embedded broker, and what clients must do differently for it."""

# Every embedded broker gives this id. Apache Kafka's are random, and two characters longer.
_CLUSTER_ID = "MkU3OEVBNTctOEUyRi00"


def is_embedded(cluster_id: str | None) -> bool:
    """Whether a metadata reply is the embedded broker's, whoever started it and however it was reached."""
    return cluster_id == _CLUSTER_ID
