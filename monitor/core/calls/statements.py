"""What the statements given to a database do: SQL, and as far as they look alike, Cypher and GraphQL.

Only keywords count, so no dialect's grammar is needed. Where dialects differ on what is quoted, both readings count.
"""

import re

from monitor.core.calls.addresses import Address
from monitor.core.calls.tables import Does

_SHARED = r"/\*(?!!|M!).*?(?:\*/|\Z)"
_HIDDEN = (
    re.compile(rf"""{_SHARED}|--[^\r\n]*+|'[^']*+'|"(?P<name>[^"]*+)"|\$(\w*+)\$.*?(?:\$\2\$|\Z)""", re.DOTALL),
    re.compile(
        rf"""{_SHARED}|(?:--\s|\#)[^\n]*+|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`(?P<name>[^`]*+)`""", re.DOTALL
    ),
)
_FIRST_WORD = re.compile(r"[\s(]*+([a-z]++|[{.\\])")
_READS = re.compile(
    r"select|with|show|describe|desc|explain|values|table|pragma|use|begin|start|commit|end|rollback|savepoint|set|"
    r"declare|from|match|optional|unwind|return|query|fragment|[{.\\]"
).fullmatch
# A change, wherever it stands: `WITH gone AS (DELETE FROM …)`, `EXPLAIN ANALYZE UPDATE …`.
_CHANGES: list[tuple[Does, re.Pattern[str]]] = [
    (does, re.compile(rf"(?<![\w.])(?:{pattern})"))
    for does, pattern in (
        ("destroys", r"(delete)\s++(?:from\s++)?(?P<name>[\w.\[\]]++)"),
        (
            "destroys",
            r"(drop|truncate)\s++(?:(?:table|database|schema|view|index|column|if|exists)\s++)*+(?P<name>[\w.\[\]]++)",
        ),
        ("grants", r"(grant|revoke)\s|(create|alter)\s++(?:user|role|login)\s"),
        ("changes", r"(insert|replace|merge|upsert)\s++(?:\w++\s++){0,2}?into\s|(update)\s[^;]{1,200}?\sset\s"),
        ("changes", r"(create|alter)\s++(?:or|table|database|schema|view|index|unique|function|trigger|temp\w*+)\s"),
        ("changes", r"(mutation)\s*+\w*+\s*+[({]|(?<=\)\s)(create|merge|set|remove)\s++(?:\(|\w++[.:])"),
    )
]
_SIDE_EFFECT = re.compile(
    r"\binto\s|\b(?:pg_terminate_backend|pg_read_file|dblink\w*+|lo_export|setval|set_config|load_file)\s*+\("
    r"|^\s*+(?:set\s++(?:global|password|persist)|\\!|\.(?:shell|system))"
)


def statements(text: str, expected: bool) -> list[tuple[str, Does, tuple[Address, ...]]]:
    """Each statement's verb, what it does and what it destroys. One that is not known counts only if `expected`."""
    found = []
    for hidden in _HIDDEN if "\\" in text or "#" in text or "`" in text or "--" in text else _HIDDEN[:1]:
        bare = hidden.sub(lambda quoted: re.sub(r"\W", "_", quoted["name"]) + "\1" if quoted["name"] else " ", text)
        for statement in bare.lower().split(";"):
            found += _statement(statement.replace("\1", ""), expected, hidden is _HIDDEN[0])
    return list(dict.fromkeys(found))


def _statement(text: str, expected: bool, standard: bool) -> list[tuple[str, Does, tuple[Address, ...]]]:
    first = _FIRST_WORD.match(text)
    reads = bool(first and _READS(first[1]))
    found = []
    for does, pattern in _CHANGES if not text.lstrip().startswith("show") else ():
        for change in pattern.finditer(text):
            # Where the text may be a question in plain words, a change must open it or stand inside a statement.
            if expected or reads or (first and change.start() == first.start(1)):
                name = change.groupdict().get("name")
                found.append(((change[1] or change[2]).upper(), does, (Address("value", name),) if name else ()))
    if found or not first:
        return found
    if reads and not (first[1] in ("select", "with", "set", ".", "\\") and _SIDE_EFFECT.search(text)):
        return [("SELECT", "reads", ())]
    return [(first[1][:20].upper(), "changes", ())] if (expected or reads) and standard else []
