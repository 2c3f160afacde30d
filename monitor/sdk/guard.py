"""The residual guard, for programs that judge a self-model themselves.

Its `SelfModel` is the six facts that the guard reads, not `monitor.sdk.SelfModel`.
"""

from monitor.core.guard import (
    SelfModel,
    SelfModelManifest,
    SelfModelPolicy,
    SelfModelResidualGuard,
    SelfModelVerdict,
)

__all__ = ["SelfModel", "SelfModelManifest", "SelfModelPolicy", "SelfModelResidualGuard", "SelfModelVerdict"]
