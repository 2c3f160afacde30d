"""Starts the demo's parts, keeps the fleet going, and stops them all again."""

import secrets
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from threading import Event

import msgspec
from msgspec.structs import replace

from monitor.broker.embedded import HOST, EmbeddedBroker
from monitor.broker.writer import Publisher
from monitor.config.cluster import Cluster
from monitor.config.settings import HttpSettings, Settings, WorkerSettings
from monitor.core.results import Stream
from monitor.demo.agents import AGENTS, SUPPORT
from monitor.demo.children import Child
from monitor.demo.screen import Screen, say
from monitor.demo.simulation import INCIDENT_SECONDS, INCIDENT_START, simulate
from monitor.errors import DivmonError
from monitor.kafka.progress import read_progress
from monitor.kafka.reader import Reader
from monitor.kafka.topics import INPUTS, ensure_topics
from monitor.ports import require_free

_TICK = 0.1
# After a longer stall, such as a laptop's sleep, the fleet goes on from where it was rather than in one burst.
_LONGEST_STALL = 5.0
_STORY = (
    f"All data here is simulated: a fleet of {len(AGENTS)} agents, each predicting its own tool calls.\n"
    f"After {INCIDENT_START:g} s, sessions of {SUPPORT.name} are hijacked for {INCIDENT_SECONDS / 60:g} minutes.\n"
    "They send mail to an attacker, and change things that they never planned to. Seeing that takes no config."
)


def _play(cluster: Cluster, duration: float, stop: Event, each_tick: Callable[[], None] = lambda: None) -> str:
    """Publish the simulation as its time comes. Returns how far it got."""
    records = simulate(secrets.token_hex(2))
    coming, start, elapsed, actions = next(records), time.time(), 0.0, 0
    end = time.monotonic() + duration
    with Publisher(cluster, stop) as publisher:
        while not stop.is_set() and (began := time.monotonic()) < end:
            now = time.time()
            start = max(start, now - elapsed - _LONGEST_STALL)
            elapsed = max(now - start, elapsed)
            due: dict[Stream, list[tuple[str, bytes]]] = {"predictions": [], "actions": []}
            while coming.at <= elapsed:
                fields = {**coming.fields, "ts": round(start + coming.at, 3)}
                due[coming.stream].append((fields["session_id"], msgspec.json.encode(fields)))
                coming = next(records)
            for stream, some in due.items():
                publisher.publish(stream, some)
            actions += len(due["actions"])
            if not stop.is_set():
                each_tick()
                time.sleep(max(began + _TICK - time.monotonic(), 0))
    return f"Stopped after {actions:,} simulated actions"


def run_fleet(settings: Settings, duration: float) -> None:
    cluster = settings.cluster
    ensure_topics(cluster, settings.worker, INPUTS)
    with _stop_signals() as stop:
        say(_STORY)
        say(f"Sending to {cluster.topic('predictions')} and {cluster.topic('actions')} on {','.join(cluster.servers)}.")
        say(f"{_play(cluster, duration, stop)}.")


def run_all(settings: Settings, duration: float, variables: Mapping[str, str]) -> None:
    """`variables` holds the settings that the children cannot find for themselves."""
    cluster, worker, http = settings.cluster, settings.worker, settings.http
    with _stop_signals() as stop, ExitStack() as stack:
        if cluster.broker is None:
            folder = worker.data_dir
            if folder == WorkerSettings().data_dir:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="divmon-demo-"))
            port = _port(HOST, worker.embedded_port, WorkerSettings().embedded_port, "--embedded-port")
            cluster = replace(cluster, broker=stack.enter_context(EmbeddedBroker(folder, port)).address)
        metrics = _port(http.http_host, http.http_port, HttpSettings().http_port, "--http-port")
        page = _port(http.http_host, http.ui_port, HttpSettings().ui_port, "--ui-port")
        ensure_topics(cluster, worker)
        reader = stack.enter_context(Reader(cluster, ["signatures", "flags", "drift"], "end"))

        where = ",".join(cluster.servers)
        variables = {**variables, "DIVMON_BROKER": where, "DIVMON_HTTP_PORT": f"{metrics}", "DIVMON_UI_PORT": f"{page}"}
        children = [stack.enter_context(Child(command, variables)) for command in ("run", "ui")]
        for child in children:
            stack.callback(child.ask_to_stop)
        say(f"{_STORY}\n")
        say(f"  live page  {_url(http.http_host, page)}/")
        say(f"  metrics    {_url(http.http_host, metrics)}/metrics")
        say(f"  broker     {where}")
        say("\nA sample of the signatures follows. Ctrl-C stops everything.\n")

        def watch() -> None:
            screen.show(reader.poll(_TICK))
            for child in children:
                child.check()

        screen = Screen()
        _await_worker(cluster, watch, stop)
        played = _play(cluster, duration, stop, watch)
    say(f"\n{played}; {screen.counts()}.")


def _await_worker(cluster: Cluster, watch: Callable[[], None], stop: Event) -> None:
    """A worker that started on a backlog would show no drift for its first grace."""
    with Reader(cluster, ["progress"], "end") as reader:
        while not stop.is_set():
            watch()
            reports = filter(None, (read_progress(record.value) for record in reader.poll()))
            if any(shard.settled for report in reports for shard in report.shards.values()):
                return


def _port(host: str, port: int, default: int, flag: str) -> int:
    """A port that the user chose must be free; the default gives way."""
    try:
        return require_free(host, port, f"choose another {flag}")
    except DivmonError:
        if port != default:
            raise
        return require_free(host, 0, "check --http-host")


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": HOST, "": HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _stop_signals() -> Iterator[Event]:
    """The first signal asks for an orderly stop. Ctrl-C after that does not wait."""
    stop, asked = Event(), list[float]()

    def ask(number: int, _: object) -> None:
        # `timeout` and `uv run` deliver one signal twice.
        if stop.is_set() and number == signal.SIGINT and time.monotonic() - asked[0] > 1:
            raise KeyboardInterrupt
        asked.append(time.monotonic())
        stop.set()

    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
