"""A workload that is kept apart so that nothing is tuned to it. If you profile it, write another.

It is what a gateway in front of operations agents gives: times in whole milliseconds, numbers as session ids, arguments
under `arguments`, a trace id and a version on every event, and shell commands, queries and tickets as calls. A session
plans a few calls at a time, without steps, and often leaves their arguments open. It revises a plan that has failed.
"""

import random
from collections.abc import Iterator

from benchmarks.inputs import DIVERGENCE, Call, Fields, Script, Sent, encode, interleave

_SERVICES = ("checkout", "ledger", "search", "mailer", "gateway", "images")


def held_out(events: int, seed: int = 0) -> Iterator[Sent]:
    rng = random.Random(seed)

    def call() -> Call:
        service, number = rng.choice(_SERVICES), rng.randrange(100_000)
        return rng.choice(
            [
                ("bash", {"command": f"kubectl -n {service} logs deploy/{service} --since={number % 60}m | tail -50"}),
                ("runQuery", {"sql": f"SELECT state, count(*) FROM {service}_jobs WHERE id > {number} GROUP BY 1"}),
                ("getMetrics", {"service": service, "names": ["latency_p99", "errors"], "minutes": number % 120}),
                ("httpGet", {"url": f"https://{service}.corp.example.com/healthz", "timeoutMs": 2000}),
                ("commentOnTicket", {"ticket": f"OPS-{number}", "text": f"The {service} service is slow again. " * 3}),
            ]
        )

    def session(number: int) -> Script:
        own = {"session_id": str(7_000_000 + number), "agent": f"sre-{number % 25}", "version": f"2026.{number % 3}"}
        for _ in range(rng.randint(1, 5)):
            turn, planned = {**own, "trace_id": f"{rng.getrandbits(128):032x}"}, [call() for _ in range(3)]
            for name, args in planned:
                stated = {"arguments": args} if rng.random() < 0.6 else {}
                yield 0.002, "predictions", {**turn, "action": name, **stated, "confidence": 0.75}
            for name, args in planned:
                failed = rng.random() < DIVERGENCE
                made = call() if failed else (name, args)
                yield rng.uniform(0.3, 2), "actions", {**turn, "action": made[0], "arguments": made[1], "exitCode": 0}
                if failed:
                    yield 0.1, "predictions", {**own, "type": "plan-revised"}
                    break
        yield 0.5, "predictions", {**own, "type": "session-end"}

    return interleave(map(session, range(max(1, events // 19))), 5000, rng, _spell)


def _spell(fields: Fields) -> bytes:
    return encode({**fields, "session_id": int(fields["session_id"]), "ts": round(1000 * fields["ts"])})
