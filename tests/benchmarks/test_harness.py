"""The benchmark's input is what it claims to be, and its meter misses nothing."""

import asyncio
import sys

import msgspec
import pytest

from benchmarks import inputs
from benchmarks.expected import check, expected_of
from benchmarks.held_out import held_out
from benchmarks.logger import logged
from benchmarks.process import Process, timed
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.replay import replay

GENERATORS = [inputs.stepped, inputs.plans, inputs.receipts, inputs.large_arguments, logged, held_out]


def signatures_of(sent, folder):
    signatures = []
    files = map(str, inputs.write_files(sent, folder / "input"))
    findings = replay(*files, Rules(), each=lambda results: signatures.extend(results.signatures))
    assert not findings.rejected
    return signatures, findings.totals.summary().overall


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_workload_is_seeded_in_order_and_of_the_size_asked_for(generator):
    sent = list(generator(4000))
    assert sent == list(generator(4000)) != list(generator(4000, seed=1))
    assert len(sent) == pytest.approx(4000, rel=0.05)
    times = [record.timestamp for _, record in sent]
    assert times == sorted(times)


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_tenth_of_a_workloads_calls_are_not_as_predicted(generator, tmp_path):
    _, figures = signatures_of(generator(8000), tmp_path)
    inserted = 0.03 if generator is inputs.plans else 0
    assert figures.surprise_rate == pytest.approx((0.1 + inserted) / (1 + inserted), abs=0.02)


def test_the_peers_comparison_finds_what_the_monitor_finds(tmp_path):
    signatures, _ = signatures_of(inputs.stepped(4000, sessions=100), tmp_path)
    written = [msgspec.json.encode(signature) for signature in signatures]
    expected = expected_of(inputs.stepped(4000, sessions=100))
    check("replay", written, expected)
    with pytest.raises(DivmonError, match="missed 1 divergences and wrote 1 wrong"):
        check("replay", [*written[1:], written[-1]], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="the meter reads /proc")
class TestMeter:
    def test_a_childs_cpu_and_memory_are_counted(self):
        child = "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 0.3: pass\nprint('done', flush=True)"
        with Process("sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", child + "\ntime.sleep(60)") as process:

            async def done():
                return "done" in process.output

            asyncio.run(process.until(done, "its work"))
            usage = process.usage()
        assert usage.cpu > 0.25
        assert usage.memory > 10**8

    def test_a_failed_command_is_no_measurement(self):
        with pytest.raises(DivmonError, match=r"(?s)status 1.*the cause"):
            asyncio.run(timed(sys.executable, "-c", "raise SystemExit('the' + ' cause')"))
