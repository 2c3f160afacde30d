"""An agent's model of itself, the file that holds it, and how it learns."""

from monitor.sdk.self_model.model import SelfModel

__all__ = ["SelfModel"]
