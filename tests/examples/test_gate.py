from examples.gate import decide
from monitor.sdk import Flags, Monitor
from tests.processes import until


def test_the_gate_lets_only_a_session_that_is_known_to_be_sound_proceed(cluster, processes, python):
    where = {"broker": cluster.broker, "prefix": cluster.prefix}
    worker = processes.worker(cluster)
    monitor = Monitor(**where)
    with Flags(max_age=3, **where) as flags:
        for name, action in [("sound", "read"), ("sloppy", "list"), ("hijacked", "send_money")]:
            session = monitor.session(name, behaviors=["read"], capabilities=["read", "list"])
            session.predict("read")
            session.attribute(session.act(action))
        assert monitor.flush(60)
        # Asked at once, it must not answer from the flag that the session had before its action.
        assert decide(flags, "hijacked", 60) == (
            "halt",
            f"severity is high, since signature {session.signatures[0].id}",
        )
        assert decide(flags, "sloppy", 60) == ("proceed", "severity is low")
        assert decide(flags, "stranger", 0)[0] == "hold"
        done = python("examples/gate.py", "sound")
        assert (done.returncode, done.stdout) == (0, "proceed: severity is none\n")

        worker.kill()
        worker.wait()
        decision, why = decide(flags, "sound", 0.5)
        assert decision == "hold" and "behind or down" in why
        assert decide(flags, "hijacked", 0)[0] == "halt"
        until(lambda: flags.get("sound").severity == "unknown", 10)
