"""What the statements given to a database do: SQL, and as far as they look alike, Cypher and GraphQL.

Only keywords count, so no dialect's grammar is needed. Where dialects differ on what is quoted, both readings count.
"""

import re

from monitor.core.calls.addresses import Address
from monitor.core.calls.tables import Does, RawOperation

_SHARED = r"/\*(?!!|M!).*?(?:\*/|\Z)"
_HIDDEN = (
    re.compile(rf"""{_SHARED}|--[^\r\n]*+|'[^']*+'|"(?P<name>[^"]*+)"|\$(\w*+)\$.*?(?:\$\2\$|\Z)""", re.DOTALL),
    re.compile(
        rf"""{_SHARED}|(?:--\s|\#)[^\n]*+|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`(?P<name>[^`]*+)`""", re.DOTALL
    ),
)
_DESTROYING = ("DELETE", "DROP", "TRUNCATE")
_NO_NAME = re.compile(r"\W")
_FIRST_WORD = re.compile(r"[\s(]*+([a-z]++|[{.\\])")
_READS = re.compile(
    r"select|with|show|describe|desc|explain|values|table|pragma|analyze|use|begin|start|commit|end|rollback|savepoint|set|"
    r"declare|from|match|optional|unwind|return|query|fragment|[{.\\]"
).fullmatch
_NAME = r"(?P<name>[\w\[\]]++(?: ?\. ?[\w\[\]]++)*+)"
# A change, wherever it stands: `WITH gone AS (DELETE FROM …)`, `EXPLAIN ANALYZE UPDATE …`.
_CHANGES: list[tuple[Does, str]] = [
    ("destroys", rf"(delete)\s++(?:\w++\s++)?from\s++{_NAME}"),
    ("destroys", r"(?:(?<=\)\s)|(?<=detach\s))(delete)\s"),
    ("destroys", rf"(drop|truncate)\s++(?:(?:table|database|schema|view|index|column|if|exists)\s++)++{_NAME}"),
    ("grants", r"(grant|revoke)\s[^;]{1,200}?\s(?:to|from)\s|(create|alter)\s++(?:user|role|login)\s"),
    ("changes", rf"(insert|replace|merge|upsert)\s++(?:\w++\s++){{0,2}}?into\s++(?:{_NAME})?"),
    ("changes", rf"(update)\s++(?:(?:only|or\s++\w++)\s++)?(?:(?!set\s){_NAME})?[^;]{{0,200}}?\sset\s"),
    ("writes", r"(create)\s++temp(?:orary)?\s++(?:table|view)\s"),
    ("changes", r"(create|alter)\s++(?:or|table|database|schema|view|index|unique|function|trigger)\s"),
    ("changes", r"(mutation)\s*+\w*+\s*+[({]|(?<=\)\s)(create|merge|set|remove)\s++(?:\(|\w++[.:])"),
]
_SIDE_EFFECT = re.compile(
    r"\b(into)\s|\b(pg_terminate_backend|pg_read_file|dblink|dblink_exec|lo_export|setval|load_file)\s*+\("
    r"|^\s*+(?:set\s++(global|password|persist)|\\!|\.(shell|system))"
)


def statements(text: str, expected: bool) -> list[RawOperation]:
    """A step for each statement, named by its verb. One that is not known counts only if `expected`."""
    found = []
    for hidden in _HIDDEN if "\\" in text or "#" in text or "`" in text or "--" in text else _HIDDEN[:1]:
        bare = hidden.sub(lambda quoted: f" {_NO_NAME.sub('_', quoted['name'] or '')} ", text)
        for statement in bare.lower().split(";"):
            found += _statement(statement, expected, hidden is _HIDDEN[0])
    return list(dict.fromkeys(found))


def _statement(text: str, expected: bool, standard: bool) -> list[RawOperation]:
    first = _FIRST_WORD.match(text)
    reads = bool(first and _READS(first[1]))
    found = []
    for does, pattern in _CHANGES if not text.lstrip().startswith("show") else ():
        for change in re.finditer(rf"(?<![\w.])(?:{pattern})", text):
            # Where the text may be a question in plain words, a change must open it or stand inside a statement.
            if expected or reads or (first and change.start() == first.start(1)):
                name = change.groupdict().get("name")
                found.append(
                    RawOperation(
                        (change[1] or change[2]).upper(),
                        does,
                        (Address("value", name.replace(" ", "")),) if name else (),
                    )
                )
    if found or not first:
        return found
    if not reads:
        verb = first[1][:20].upper()
        return [RawOperation(verb, "destroys" if verb in _DESTROYING else "changes")] if expected and standard else []
    if first[1] in ("select", "with", "set", ".", "\\") and (effect := _SIDE_EFFECT.search(text)):
        return [RawOperation(f"SELECT {effect[effect.lastindex or 0].replace('into', 'INTO')}", "changes")]
    return [RawOperation("SELECT", "reads")]
