"""What each outcome adds to each signal."""

from monitor.core.results import Outcome

DIVERGED: tuple[Outcome, ...] = ("different_action", "different_args")
PAIRED: tuple[Outcome, ...] = ("matched", *DIVERGED)
WARM_UP = 100  # a series raises nothing before it has had this many outcomes
