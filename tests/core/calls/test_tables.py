"""The examples beside each rule of the tables."""

import pytest

from monitor.core.calls.describe import describe_call
from monitor.core.calls.shell import programs
from monitor.core.calls.tools import names

GRAVITY = ["reads", "writes", "unknown", "changes", "sends", "pays", "grants", "credential", "runs", "destroys"]


def does(call):
    return max((one.kind if one.effect == "acts" else one.effect for one in call.operations), key=GRAVITY.index)


def shell(command, workspace="/code/app"):
    return describe_call("Bash", {"command": command}, workspace=workspace)


def wrong(rule):
    wanted = [(*example.split(" => "), rule.does)[:2] for example in rule.examples]
    return [(command, does(shell(command))) for command, want in wanted if does(shell(command)) != want]


def test_each_name_does_what_its_rule_says():
    wanted = [*names().examples.items(), *((rule.does, rule.examples) for rule in names().rules)]
    found = [(name, want, does(describe_call(name, None))) for want, examples in wanted for name in examples]
    assert [each for each in found if each[1] != each[2]] == []


@pytest.mark.parametrize(
    "rule", programs.programs().rules + programs.programs().code, ids=lambda rule: rule.examples[0]
)
def test_each_command_does_what_its_rule_says(rule):
    assert wrong(rule) == []


def test_each_rule_for_programs_is_the_one_that_an_example_of_its_own_reaches(monkeypatch):
    applies, reached = programs._subcommand, []

    def noting(rule, arguments):
        verbs = applies(rule, arguments)
        reached.extend([rule] * (verbs is not None))
        return verbs

    monkeypatch.setattr(programs, "_subcommand", noting)
    for rule in programs.programs().rules:
        reached.clear()
        for example in rule.examples:
            shell(example.partition(" => ")[0] + " ")  # the space keeps it from being remembered
        assert rule in reached, rule.examples
