"""The benchmark's input is what it claims to be, and its meter misses nothing."""

import asyncio
import sys

import msgspec
import pytest

from benchmarks import fleets
from benchmarks.contenders import check, expected_of
from benchmarks.held_out import held_out
from benchmarks.inputs import STREAMS, stepped
from benchmarks.process import Process, timed
from benchmarks.topics import Loaded
from monitor.core.rules import Rules
from monitor.errors import DivmonError
from monitor.files.replay import replay


def replayed(sent, folder):
    signatures = []
    for stream in STREAMS:
        (folder / stream).write_bytes(b"\n".join(record.value for own, record in sent if own == stream))
    paths = (folder / stream for stream in STREAMS)
    findings = replay(*paths, Rules(), each=lambda results: signatures.extend(results.signatures))
    assert not findings.rejected
    return signatures, findings.totals.summary().overall


def actions_of(sent):
    return [msgspec.json.decode(record.value) for stream, record in sent if stream == "actions"]


@pytest.mark.parametrize("generator", [stepped, held_out])
def test_a_workload_is_seeded_in_order_and_a_tenth_surprising(generator, tmp_path):
    sent = list(generator(8000))
    assert sent == list(generator(8000)) != list(generator(8000, seed=1))
    assert len(sent) == pytest.approx(8000, rel=0.05)
    times = [record.timestamp for _, record in sent]
    assert times == sorted(times)
    assert replayed(sent, tmp_path)[1].surprise_rate == pytest.approx(0.1, abs=0.02)


def test_a_repeated_coding_session_has_a_new_id_and_no_command_that_was_seen():
    (session,) = fleets.sessions_of(fleets.coding()[:1])
    sent = fleets.repeated([session], 3 * len(session))
    actions, once = actions_of(sent), {fields["args"]["command"] for _, fields in session[:-1]}
    assert len({action["session_id"] for action in actions}) == 3
    assert len({action["args"]["command"] for action in actions}) == 3 * len(once)
    assert Loaded.of(sent).events == len(actions) == len(sent) - 3


def test_conversations_have_plans_and_origins_and_no_private_text(tmp_path):
    sent = fleets.repeated(fleets.sessions_of(fleets.conversations()[:100]), 1000)
    origins = [origin for action in actions_of(sent) for origin in action.get("origins", {}).values()]
    assert {"request", "field", "text"} <= {origin["from"] for origin in origins}
    assert not any(b'"excerpt":' in record.value or b'"request":' in record.value for _, record in sent)
    assert replayed(sent, tmp_path)[1].surprise_rate == pytest.approx(0.12, abs=0.07)


def test_the_peers_comparison_finds_what_the_monitor_finds(tmp_path):
    sent = list(stepped(4000, sessions=100))
    written = [msgspec.json.encode(signature) for signature in replayed(sent, tmp_path)[0]]
    check("replay", written, expected_of(sent))
    with pytest.raises(DivmonError, match="missed 1 divergences and wrote 1 wrong"):
        check("replay", [*written[1:], written[-1]], expected_of(sent))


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
