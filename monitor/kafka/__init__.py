"""Topics, logins, and reading and writing with kafka-python. This is the light client's `kafka` extra."""

from monitor.errors import DivmonError


def require_library() -> None:
    """Call this before importing the rest, which would fail with an error that names no remedy."""
    remedy = "install the client's `kafka` extra, or give `url` to send records to a worker over HTTP"
    try:
        import kafka
        import murmurhash2  # noqa: F401
    except ImportError as error:
        raise DivmonError(f"using Kafka needs the module {error.name}; {remedy}") from None
    version = getattr(kafka, "__version__", "0")
    if int(version.partition(".")[0]) < 3:
        raise DivmonError(f"using Kafka needs kafka-python 3 or later, and this environment has {version}; {remedy}")
