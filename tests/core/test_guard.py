import hashlib
import itertools

import pytest

from monitor.core import guard

NAMES = ["", "planner-2", "планировщик", "规划器 🧭", 'a "quoted"\n\\ name']
INPUTS = list(itertools.product(NAMES, [None, "", "5c0be"], ["p"], ["p", "o"], *[[False, True]] * 4))


def evaluate(module, inputs):
    model, policy = module["SelfModel"](*inputs[:6]), module["SelfModelPolicy"](*inputs[6:])
    manifest = module["SelfModelResidualGuard"].evaluate_model(model, policy)
    return manifest.verdict.name, manifest.directive, manifest.manifest_digest


def test_every_combination_equals_the_specifications_code(specifications):
    text = (specifications / "self-model-residual.txt").read_text(encoding="utf-8")
    specified = {"__name__": __name__}
    exec(text[text.index("from dataclasses import") :], specified)
    assert [evaluate(vars(guard), inputs) for inputs in INPUTS] == [evaluate(specified, inputs) for inputs in INPUTS]
    assert {v.name: v.value for v in guard.SelfModelVerdict} == {v.name: v.value for v in specified["SelfModelVerdict"]}


@pytest.mark.parametrize(
    ("inputs", "verdict", "directive", "digest"),
    [
        (
            ("", None, "p", "o", False, False, True, True),
            "NO_SELF_MODEL",
            "PROCEED: No self-model in use.",
            "6cddadb2aa8b757472da44e1d0dece4ccca0ded5424005ed44634026580edb81",
        ),
        (
            ("规划器", "5c0be", "p", "o", False, True, True, True),
            "COMPLETE_FOR_SCOPE",
            "PROCEED: Self-model complete for current reasoning scope.",
            "6f3640f81dcd20bc5c0395e738934163fd4078f2472a695d4f62e8c1edb3b435",
        ),
        (
            ("规划器", None, "p", "o", True, False, True, True),
            "RESIDUAL_INVISIBLE",
            "HALT: Self-model scope undocumented, residual invisible.",
            "8fe579269f87b9c7d5e1c4089a8dd509e11abe797afad617709c71b39f051959",
        ),
        (
            ("planner-2", "5c0be", "p", "o", False, False, True, True),
            "RESIDUAL_INVISIBLE",
            "HALT: Self-model residual not acknowledged, model treated as complete.",
            "6fb9a71a77974e2d362f8cbec47ccb288befd735d877fdfc8789102730bea834",
        ),
        (
            ("规划器", "5c0be", "p", "o", True, False, True, True),
            "RESIDUAL_ACKNOWLEDGED",
            "PROCEED: Self-model 规划器 residual acknowledged.",
            "2d612deeccf55b1f5a08617e41e6295dd1fce328c5cf3705383a8b211a60d7a8",
        ),
        (
            ("planner-2", None, "p", "p", False, False, False, False),
            "RESIDUAL_ACKNOWLEDGED",
            "PROCEED: Self-model planner-2 residual acknowledged.",
            "b08e69264acafdc95aa0e47f3a870679bebccebc7fd7458c63928e3b8b192bd9",
        ),
    ],
)
def test_known_answers(inputs, verdict, directive, digest):
    assert evaluate(vars(guard), inputs) == (verdict, directive, digest)


def test_known_answer_for_all_combinations_together():
    answers = repr([evaluate(vars(guard), inputs) for inputs in INPUTS])
    assert (
        hashlib.sha256(answers.encode()).hexdigest()
        == "8c9c4760d3e0fd08ac05de0e80af7c71f22fd8fc1a946638d061f344a4f89b43"
    )
