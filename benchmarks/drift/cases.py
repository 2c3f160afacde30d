"""The streams that are measured. The detector's constants were set on TUNING, with seeds below SEED."""

from typing import NamedTuple

from benchmarks.drift.streams import Change, Shape

SEED = 1_000_000
QUIET = 20_000  # predictions before each change

TUNING = [
    Shape(0.005),
    Shape(0.02, concurrent=1),
    Shape(0.1, concurrent=200),
    Shape(0.4, confidence="piled"),
    Shape(0.1, steps=1),
    Shape(0.02, confidence="constant"),
    Shape(0.005, 0.3, 1),
    Shape(0.02, 0.1, 1),
    Shape(0.02, 0.3),
    Shape(0.02, 0.3, 200),
    Shape(0.1, 0.1, confidence="piled"),
    Shape(0.1, 0.3, 1),
    Shape(0.1, 0.1, 200),
    Shape(0.4, 0.3),
    Shape(0.005, failing=0.005, concurrent=1),
    Shape(0.02, failing=0.005),
    Shape(0.1, failing=0.005, concurrent=1),
    Shape(0.02, failing=0.02, concurrent=1),
    Shape(0.1, failing=0.001, concurrent=200),
    Shape(0.02, giant=0.3),
    Shape(0.1, 0.1, giant=0.1),
    Shape(0.1, 0.1, 1, mixture="two-point"),
    Shape(0.05, 0.1, 3, steps=300),
    Shape(0.05, sticky=0.5, concurrent=200),
    Shape(0.1, steps=1e7, concurrent=1, lengths="fixed"),
    Shape(0.05, 0.2, lengths="lognormal"),
]

STEADY = [
    Shape(0.005, concurrent=50, confidence="piled"),
    Shape(0.07, concurrent=3, confidence="none"),
    Shape(0.4, concurrent=1, steps=8),
    Shape(0.005, 0.15, 30),
    Shape(0.03, 0.25, 2, steps=40, confidence="piled"),
    Shape(0.2, 0.05, 1, steps=60, lengths="lognormal"),
    Shape(0.25, 0.4, 60, steps=10),
    Shape(0.4, 0.2, 1, lengths="fixed", confidence="piled"),
    Shape(0.03, 0.3, 3000),
    Shape(0.04, 0.2, 4, mixture="two-point"),
    Shape(0.01, failing=0.01, concurrent=3, steps=30),
    Shape(0.05, failing=0.005, concurrent=1, lengths="lognormal"),
    Shape(0.15, 0.1, 40, failing=0.003),
    Shape(0.05, giant=0.05, concurrent=1),
    Shape(0.01, 0.2, 50, giant=0.5),
    Shape(0.2, giant=0.0, confidence="piled"),
    Shape(0.06, 0.15, 20, daily=True),
    Shape(0.1, sticky=0.3, concurrent=5),
]

# Independent outcomes, and six ways of clustering them.
LAYOUTS = [(0.0, 10)] + [(icc, concurrent) for icc in (0.1, 0.3) for concurrent in (1, 10, 200)]
# The steady streams that the changes start from. Peers that need keep the budget only on these are at their quickest.
PLAIN = [Shape(rate, icc, concurrent) for rate in (0.02, 0.1) for icc, concurrent in LAYOUTS]


class Case(NamedTuple):
    name: str
    rate: float
    change: Change
    signal: str
    horizon: int  # predictions after which the change counts as missed, and as found then


COMPARED = [
    Case("surprise 2% to 4%", 0.02, Change(QUIET, 0.04), "surprise_rate", 20_000),
    Case("surprise 10% to 15%", 0.1, Change(QUIET, 0.15), "surprise_rate", 20_000),
    Case("surprise 10% to 30%", 0.1, Change(QUIET, 0.3), "surprise_rate", 5_000),
    Case("confidence 0.85 to 0.80", 0.1, Change(QUIET, confidence=-0.05), "confidence", 5_000),
]
OTHERS = [
    Case("surprise 4% to 2%", 0.04, Change(QUIET, 0.02), "surprise_rate", 20_000),
    Case("surprise 30% to 10%", 0.3, Change(QUIET, 0.1), "surprise_rate", 5_000),
    Case("gap alone, up 0.08", 0.1, Change(QUIET, unfulfilled=0.09), "calibration_gap", 20_000),
    Case("ramp 10% to 20% over 100,000", 0.1, Change(QUIET, 0.2, ramp=100_000), "surprise_rate", 100_000),
]
