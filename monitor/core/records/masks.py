"""What tracers and scrubbers write in place of a value that they hide."""

import re

_WORDS = "redacted|scrubbed|masked|filtered|hidden|omitted|truncated|sanitized|anonymized"
# Presidio and the scrubbers that follow it name what they took out.
_ENTITIES = "EMAIL(?:_ADDRESS)?|PHONE(?:_NUMBER)?|IBAN(?:_CODE)?|CREDIT_CARD|IP_ADDRESS|PERSON|LOCATION|URL|US_SSN|PII"
_NOTE = rf"(?i:(?:\w{{1,20}}[ _])?(?:{_WORDS})(?![a-z]))[^\]>\n]{{0,80}}"
_MARK = rf"(?:\.\.\.|…)?[\[<](?:{_NOTE}|(?:{_ENTITIES})(?:_\d{{1,4}})?)[\]>]|_{{0,2}}REDACTED_{{0,2}}"
_IN_TEXT = re.compile(_MARK)
# Among other words, asterisks are more likely Markdown or a shell's pattern.
_IN_A_WORD = re.compile(rf"{_MARK}|\*{{3,}}")


def shown_parts(text: str) -> list[str]:
    """What is left of `text` around its masks. There is just one part if it has none."""
    if "[" not in text and "<" not in text and "***" not in text and "REDACTED" not in text:
        return [text]
    return (_IN_TEXT if " " in text else _IN_A_WORD).split(text)


def is_masked(value: object) -> bool:
    """Whether a value is text of which some or all was hidden."""
    return type(value) is str and len(shown_parts(value)) > 1


def is_masked_whole(value: object) -> bool:
    return type(value) is str and len(parts := shown_parts(value)) > 1 and not "".join(parts).strip()


def holds_mask(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(holds_mask, value.values()))
    return any(map(holds_mask, value)) if isinstance(value, list) else is_masked(value)
