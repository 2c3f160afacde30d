"""A signature and a flag of low severity, of the session "s"."""

from monitor.sdk import Monitor

with Monitor(send=False).session("s", behaviors=["read"]) as _session:
    _session.attribute(_session.act("read"))
SIGNATURE, FLAG = _session.signatures[0], _session.flag
