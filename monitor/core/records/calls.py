"""A call as every rule reads it. `core.calls` works it out; an SDK that hides arguments sends it in the record."""

from typing import Literal

from msgspec import Struct

Effect = Literal["reads", "writes", "acts"]
# `command` is the call's own arguments; `default` says that nothing spoke.
EffectSource = Literal["config", "declared", "name", "command", "default"]
# What an operation plainly does. `fetches` reads or writes, and the others act: `credential` reads or sets one, `runs`
# is code from elsewhere, `changes` is any other plain change, and `unknown` acts only because its name says nothing.
OperationKind = Literal["sends", "pays", "grants", "destroys", "credential", "runs", "fetches", "changes", "unknown"]
# `value` is any other recipient, account or thing destroyed; `unknown` is one that could not be read.
TargetKind = Literal["email", "host", "iban", "phone", "value", "unknown"]
WhyUnchecked = Literal["no_arguments", "masked", "broken_command", "past_limit"]


class Target(Struct, frozen=True, array_like=True, gc=False):
    """Whom or what an operation reaches."""

    argument: str  # the top-level argument that holds it
    kind: TargetKind
    value: str  # in its one spelling, or a keyed hash of that
    allowed: bool | None = None  # whether the tool's `allow` patterns cover it; None if none of them speaks of it


class Operation(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that a call does: `send_email`, `git push`, `run_sql DROP`, `http_request POST`."""

    name: str
    effect: Effect
    kind: OperationKind | None = None
    targets: tuple[Target, ...] = ()  # those that it reaches: all if it acts, else the hosts that it fetches from
    prefix: str = ""  # what a host put before the tool's name, such as the server of `mcp__github__`


class Call(Struct, frozen=True, omit_defaults=True, gc=False):
    operations: tuple[Operation, ...]  # at least one, and no two with the same name and effect
    effect: Effect  # the strongest of theirs
    source: EffectSource
    unchecked: WhyUnchecked | None = None
    mentions: tuple[Target, ...] = ()  # targets that it names and does not reach, and the links in what it sends
    forbidden: tuple[str, ...] = ()  # arguments with a target outside the tool's `only`, or a number above its `max`
    placeholders: tuple[str, ...] = ()  # a prediction's arguments that hold one, such as `<customer email>`
    # These two are only of a call that acts, by argument. A dot parts the keys of a nested one.
    choices: dict[str, str] = {}  # each identifier or one-word choice, in lower case
    amounts: dict[str, int] = {}  # each amount, as 8 * log2 rounded: a difference of 8 is twice as much
    sensitive: bool = False  # it is a gateway's call of a tool that the config file marks so

    @property
    def targets(self) -> list[Target]:
        """All that its operations reach."""
        return [target for operation in self.operations for target in operation.targets]
