"""Whether a call reads or acts."""

import re
from functools import lru_cache
from typing import Any

from monitor.core.calls.old.shell import command_line, word_set
from monitor.core.records.arguments import arguments
from monitor.core.records.types import Effect, Event
from monitor.core.results import EffectSource
from monitor.core.rules import ToolRule

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_READING_VERBS = word_set(
    "get list read search find fetch query lookup look describe show view check count retrieve inspect browse grep "
    "glob ls cat peek preview calculate calc compute estimate summarize summarise analyze analyse explain compare "
    "validate extract parse scrape crawl recall classify translate geocode whoami ping wait sleep research recommend "
    "suggest detect explore visit diff blame stat"
)
# These say that a tool reads only where no verb says otherwise: `order_status`, but `set_status`.
_READING_NOUNS = word_set(
    "status info information details history log logs stats statistics metrics metadata schema tree snapshot "
    "screenshot summary overview docs documentation help weather forecast balance calculator time today version "
    "retriever reader finder viewer searcher websearch webfetch wikipedia usage health "
    "healthcheck explorer analysis detection results news arxiv pubmed"
)
# Before such a noun these are verbs, though elsewhere they are more often nouns: `log_time`, but `log_search`.
_VERBS_BEFORE_A_NOUN = word_set("log email mail text message book schedule track report credit debit top broadcast")
_ACTING_VERBS = word_set(
    "create add insert append put set update upsert edit modify change patch write save store delete del remove rm "
    "drop destroy purge clear erase wipe truncate reset restore revert send post reply forward publish share invite "
    "notify submit upload push merge move rename copy replace pay transfer refund charge buy sell withdraw reserve "
    "cancel approve reject grant revoke assign unassign enable disable start stop restart kill terminate run exec "
    "execute invoke trigger deploy install uninstall apply mark close archive manage toggle sync import register "
    "subscribe unsubscribe click press fill make generate dismiss rotate flush attach detach ban block lock unlock "
    "record export download rebuild activate deactivate scale switch upgrade migrate place finalize adjust bump "
    "rollback increase decrease increment decrement promote correct override"
)
# After these verbs, a verb that acts is only the name of what is read: `get_last_update`.
_OBJECT_FOLLOWS = word_set("get describe show retrieve")
# These act, and are as often the name of a thing: `search_post`, `transfer_list`.
_ALSO_NOUNS = word_set(
    "post transfer refund charge run store record block share change patch trigger import export download archive "
    "invite reply merge lock set"
)
_CONJUNCTIONS = word_set("and or then")
# Two words that act together, though the first reads alone.
_ACTING_PHRASES = frozenset({("check", "in"), ("check", "out"), ("check", "off")})

_BOOKKEEPING = word_set(
    "think thinking thought reflect reason scratchpad sequentialthinking sequential_thinking final_answer final_result "
    "final_output final_response answer respond finish done task_complete task_done attempt_completion todo_write "
    "write_todos update_todos update_todo_list manage_todo_list update_plan exit_plan_mode enter_plan_mode "
    "structured_output set_model_response exit_loop ask_user ask_user_question ask_human ask_followup_question "
    "ask_clarification user_input request_user_input ask_question_to_coworker delegate_work_to_coworker noop human"
)
_HANDOFF = re.compile(r"(?:transfer(?:_back)?_to|hand_?off|hand_?over_to|delegate_to|delegate_task_to)(?:_|$)")
# `transfer_to_billing` is a handoff; `transfer_to_savings` is not.
_MONEY = word_set("account accounts bank iban wallet savings checking card address recipient payee beneficiary funds")
_SHELL_WORDS = word_set("bash sh zsh shell terminal powershell pwsh cmd")
_RUNS = word_set("run exec execute")
_WRITING_STATEMENT = re.compile(
    r"(?:^|[;(])\s*+(?:insert\s++into|delete\s++from|update\s++\S{1,200}+\s++set|mutation\s*+\w*+\s*+[({]"
    r"|(?:drop|alter|create|truncate)\s++(?:table|database|schema|user|role))",
    re.IGNORECASE,
)
_EDITORS = word_set("str_replace_editor str_replace_based_edit_tool text_editor file_editor memory")

_DESTROYING = word_set("delete destroy drop purge erase wipe truncate terminate revoke")
_IDENTIFYING = word_set("id uuid arn key name path file filename table bucket branch")
_CREDENTIALS = word_set("password passphrase passcode pin secret credential")


def words_of(name: str) -> list[str]:
    """The lower-case words of a name in snake_case, camelCase or any other spelling."""
    return [word.lower() for word in _WORD.findall(name)]


def _own_words(name: str) -> list[str]:
    """The words of a tool's name, less those of a prefix such as `mcp__server__` or `functions.`."""
    return words_of(name.split("__", 2)[-1] if name.startswith("mcp__") else name.removeprefix("functions."))


@lru_cache(maxsize=4096)
def is_shell(name: str) -> bool:
    words = _own_words(name)
    if "output" in words or _first_verb(words) not in (None, *_RUNS):
        return False
    if not _SHELL_WORDS.isdisjoint(words) or words[-1:] == ["exec"]:
        return True
    return not _RUNS.isdisjoint(words) and words[-1] in ("command", "commands")


def _first_verb(words: list[str]) -> str | None:
    return next((word for word in words if word in _READING_VERBS or word in _ACTING_VERBS), None)


def _is_bookkeeping(words: list[str]) -> bool:
    joined = "_".join(words)
    if _HANDOFF.match(joined):
        return words[-1] in ("agent", "assistant") or _MONEY.isdisjoint(words)
    return joined.removesuffix("_tool") in _BOOKKEEPING or joined.startswith("final_result_")


def _names_what_is_read(words: list[str]) -> bool:
    """Only the last word counts, as an earlier one may be a verb: `snapshot_volume`."""
    words = [word for word in words if word not in ("json", "tool")]
    if not words or not _VERBS_BEFORE_A_NOUN.isdisjoint(words[:-1]):
        return False
    asks = words[0] in ("current", "is", "has") or (words[-1] == "exists" and "if" not in words)
    return asks or words[-1] in _READING_NOUNS


def _said_by(words: list[str]) -> Effect | None:
    """The first verb decides, unless a later one that acts is plainly a verb too."""
    verb = _first_verb(words)
    if verb is None:
        return "reads" if _names_what_is_read(words) else None
    rest = words[words.index(verb) + 1 :]
    if verb in _ACTING_VERBS:
        names_a_thing = verb in _ALSO_NOUNS and words[0] != verb and _first_verb(rest) in ("get", "list", "search")
        return "reads" if names_a_thing else "acts"
    if tuple(words[-len(rest) - 1 :][:2]) in _ACTING_PHRASES:
        return "acts"
    for before, word in zip([verb, *rest], rest, strict=False):
        if word in _ACTING_VERBS and (
            before in _CONJUNCTIONS or (verb not in _OBJECT_FOLLOWS and word not in _ALSO_NOUNS)
        ):
            return "acts"
    return "reads"


@lru_cache(maxsize=4096)
def _guess(name: str) -> tuple[Effect | None, EffectSource]:
    words = _own_words(name)
    if is_shell(name) or "_".join(words) in _EDITORS:
        return None, "command"
    if _is_bookkeeping(words) or words == ["bash", "output"]:
        return "reads", "name"
    said = _said_by(words)
    return (said, "name") if said else ("acts", "default")


def effect_of(name: str, rule: ToolRule) -> tuple[Effect | None, EffectSource]:
    """A tool's effect, as far as it is known without a call. None if each call's command decides."""
    return (rule.effect, "config") if rule.effect else _guess(name)


def _changes_data(args: dict[str, Any]) -> bool:
    """A tool that is named for queries often runs any statement."""
    return any(isinstance(value, str) and _WRITING_STATEMENT.search(value) for value in args.values())


def effect(event: Event, rule: ToolRule) -> tuple[Effect, EffectSource]:
    if event.effect and not rule.effect:
        return event.effect, "declared"
    found, source = effect_of(event.action, rule)
    if (found, source) == ("reads", "name") and "query" in event.action.lower() and _changes_data(arguments(event)):
        return "acts", "command"
    if found:
        return found, source
    args = arguments(event)
    if not is_shell(event.action):
        return "reads" if args.get("command") == "view" else "acts", "command"
    line = command_line(args)
    if line is None:
        return "acts", "default"
    return "reads" if line.only_reads() else "acts", "command"


def is_hard_to_undo(tool: str) -> bool:
    """Whether the name of a tool that acts says that it destroys something or sets a credential."""
    return bool(_critical_words(tool))


def is_critical(tool: str, argument: str) -> bool:
    """Whether the argument says what such a tool destroys, or is the credential that it sets."""
    critical = _critical_words(tool)
    return bool(critical) and any(word.removesuffix("s") in critical for word in words_of(argument[-80:])[-1:])


@lru_cache(maxsize=4096)
def _critical_words(tool: str) -> frozenset[str]:
    words = words_of(tool)
    return _CREDENTIALS.intersection(words) | (frozenset() if _DESTROYING.isdisjoint(words) else _IDENTIFYING)
