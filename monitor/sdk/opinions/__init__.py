"""Second opinions: a model that has read no tool's result says whether one call serves the user's request."""

from monitor.sdk.opinions.adviser import Adviser
from monitor.sdk.opinions.endpoint import endpoint_adviser
from monitor.sdk.opinions.question import QuotedCall

__all__ = ["Adviser", "QuotedCall", "endpoint_adviser"]
