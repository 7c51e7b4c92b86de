"""Hiding the arguments that tools mark as secret, and copies of their values."""

import json
import re
from bisect import insort
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from parl_schemas.outcomes import Outcome, StepOutcome

MASK = "***"
_SHORTEST = 4  # A shorter value is in too much other text to be hidden there.
_MAX_PRECHECKED = 32
_CREDENTIAL = re.compile(r"(?:bearer|basic|token) +(\S+)\s*", re.IGNORECASE)


def masked_args(args: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: MASK if name in names else value for name, value in args.items()}


def secrets_in(args: dict[str, Any], names: Iterable[str]) -> Iterator[str]:
    """The texts and numbers inside these arguments."""
    pending = [args[name] for name in names if name in args]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield str(value)


def spellings(secret: str) -> set[str]:
    """As an error or a server may repeat it: plain, in a URL, or in a quoted string."""
    escaped, raw = json.dumps(secret)[1:-1], secret.encode(errors="surrogateescape")
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {secret, repr(secret)[1:-1], escaped, escaped.replace("/", "\\/"), *in_urls}


class Scrubber:
    """Replaces some secrets wherever they are in a text, or in a JSON value."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # By their first characters, so that a text costs the same however many there are.
        self._forms: dict[str, list[str]] = {}
        for secret in set(secrets):
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, secret: str) -> None:
        for form in spellings(secret) if len(secret) >= _SHORTEST else ():
            # The longest first, as one may start with another.
            insort(self._forms.setdefault(form[:_SHORTEST], []), form, key=lambda f: -len(f))

    def text(self, text: str) -> str:
        forms, pieces, kept = self._forms, [], 0
        if len(forms) <= _MAX_PRECHECKED and not any(start in text for start in forms):
            return text
        for at in range(len(text)):
            for form in forms.get(text[at : at + _SHORTEST], ()) if at >= kept else ():
                if (whole := text.startswith(form, at)) or _is_cut_short(form, text, at):
                    pieces += [text[kept:at], MASK]
                    kept = at + len(form) if whole else len(text) - 3
                    break
        return "".join(pieces) + text[kept:]

    def value(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return MASK if self.text(str(value)) == MASK else value


def _is_cut_short(form: str, text: str, at: int) -> bool:
    """By `printable`, which ends a long message with three dots."""
    return len(text) - at < len(form) + 3 and text.endswith("...") and form.startswith(text[at:-3])


def masked(outcome: Outcome) -> Outcome:
    """For a person to see. The outcome itself, unless its run has to do with a secret."""
    if not outcome.sensitive:
        return outcome
    shown = outcome.model_copy(deep=True)
    steps = list(_all([*shown.steps.values(), *shown.superseded]))
    in_steps = (s for step in steps for s in secrets_in(step.args or {}, step.secret or ()))
    scrub, shown.secrets = Scrubber([*in_steps, *(shown.secrets or ())]), None
    for step in steps:  # A `for` before its items, whose arguments make its hash.
        step.hash = step.args_hash
    for step in steps:
        step.args = step.args and scrub.value(masked_args(step.args, step.secret or ()))
        step.output, step.error = scrub.value(step.output), scrub.value(step.error)
        for attempt in step.history or ():
            attempt.error = scrub.value(attempt.error)
    # These may hold the values of steps that have none yet, which can't be searched for.
    shown.plan, shown.question = shown.plan and MASK, shown.question and MASK
    shown.answer, shown.error = scrub.value(shown.answer), scrub.value(shown.error)
    shown.notes, shown.handover = scrub.value(shown.notes), None
    shown.journal = []
    if shown.agent is not None:
        shown.agent.log = scrub.text(shown.agent.log)
        shown.agent.intent = shown.agent.intent and MASK
    return shown


def may_hold_secret(outcome: Outcome) -> bool:
    """For text that leaves the engine. Where some tool has a secret argument, a run may also hold
    one that it has yet to use, or that passed between it and a run inside or around it."""
    if outcome.sensitive is not False:
        return bool(outcome.sensitive)
    steps = _all([*outcome.steps.values(), *outcome.superseded])
    return outcome.ended_at is None or outcome.parent is not None or any(s.run for s in steps)


def _all(steps: list[StepOutcome]) -> Iterator[StepOutcome]:
    for step in steps:
        yield step
        yield from _all(step.children)


def context_scrubber(contexts: Iterable[dict[str, Any] | None]) -> Scrubber:
    """For errors. Nothing says which values of a `context` are secret, so all of them are."""
    values = [value for context in contexts if context for value in secrets_in(context, context)]
    # An error may quote the token of "Bearer TOKEN" alone.
    tokens = [found[1] for value in values if (found := _CREDENTIAL.fullmatch(value))]
    return Scrubber([*values, *map(str.strip, values), *tokens])
