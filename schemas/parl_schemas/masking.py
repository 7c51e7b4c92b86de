"""Hiding the arguments that tools mark as secret, and copies of their values."""

import json
import re
from bisect import insort
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from parl_schemas.outcomes import Outcome, StepOutcome

MASK = "***"
_SHORTEST = 4  # A shorter secret would match too much unrelated text, so it is not searched for.
_MAX_PRECHECKED = 32
_CREDENTIAL = re.compile(r"(?:bearer|basic|token) +(\S+)\s*", re.IGNORECASE)


def masked_args(args: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: MASK if name in names else value for name, value in args.items()}


def secrets_in(args: dict[str, Any], names: Iterable[str]) -> Iterator[str]:
    """Every string and number inside the named arguments."""
    pending = [args[name] for name in names if name in args]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield str(value)


def spellings(secret: str) -> set[str]:
    """The forms in which an error or a server may quote a secret: plain, in a URL, or escaped."""
    escaped, raw = json.dumps(secret)[1:-1], secret.encode(errors="surrogateescape")
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {secret, repr(secret)[1:-1], escaped, escaped.replace("/", "\\/"), *in_urls}


class Scrubber:
    """Masks the given secrets wherever they appear in a text or a JSON value."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # Indexed by prefix, so that scrubbing a text costs the same however many secrets there are.
        self._forms: dict[str, list[str]] = {}
        for secret in set(secrets):
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, secret: str) -> None:
        for form in spellings(secret) if len(secret) >= _SHORTEST else ():
            # The longest first, since one secret may be a prefix of another.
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
    """Whether the text ends in the middle of this secret, where `printable` cut it with "..."."""
    return len(text) - at < len(form) + 3 and text.endswith("...") and form.startswith(text[at:-3])


def masked(outcome: Outcome) -> Outcome:
    """A copy of the outcome with its secrets masked, or the outcome itself if it has none."""
    if not outcome.sensitive and not hides_intent(outcome):
        return outcome
    shown = outcome.model_copy(deep=True)
    steps = list(_all([*shown.steps.values(), *shown.superseded, *(shown.child_writes or ())]))
    in_steps = (s for step in steps for s in secrets_in(step.args or {}, step.secret or ()))
    scrub, shown.secrets = Scrubber([*in_steps, *(shown.secrets or ())]), None
    for step in steps:  # Hashed before masking, since a `for`'s hash covers its items' arguments.
        step.hash = step.args_hash
    for step in steps:
        step.args = step.args and scrub.value(masked_args(step.args, step.secret or ()))
        if step.original_args is not None:
            step.original_args = scrub.value(masked_args(step.original_args, step.secret or ()))
        step.output, step.error = scrub.value(step.output), scrub.value(step.error)
        for attempt in step.history or ():
            attempt.error = scrub.value(attempt.error)
    # These may hold secrets of steps that have not been bound yet, so they are masked whole.
    shown.plan, shown.question = shown.plan and MASK, shown.question and MASK
    shown.answer, shown.error = scrub.value(shown.answer), scrub.value(shown.error)
    shown.notes, shown.handover = scrub.value(shown.notes), None
    shown.journal = []
    if shown.agent is not None:
        shown.agent.log = scrub.text(shown.agent.log)
        shown.agent.intent = shown.agent.intent and MASK
        shown.agent.messages = None  # They quote the intent.
    return shown


def hides_intent(outcome: Outcome) -> bool:
    """If any tool has a secret argument, an intent may hold one that its agent has not used."""
    return outcome.sensitive is not None and bool(outcome.thread and outcome.agent)


def may_hold_secret(outcome: Outcome) -> bool:
    """Whether the run's text is unsafe to export. If the catalog has secret arguments, a run may
    hold a secret that it has not used yet, or that came from its parent or a child run."""
    if outcome.sensitive is not False:
        return bool(outcome.sensitive)
    steps = _all([*outcome.steps.values(), *outcome.superseded])
    return outcome.ended_at is None or outcome.parent is not None or any(s.run for s in steps)


def _all(steps: list[StepOutcome]) -> Iterator[StepOutcome]:
    for step in steps:
        yield step
        yield from _all(step.children)


def context_scrubber(contexts: Iterable[dict[str, Any] | None]) -> Scrubber:
    """A scrubber for error messages. No `context` value is marked secret, so all are masked."""
    values = [value for context in contexts if context for value in secrets_in(context, context)]
    # An error may quote the token of "Bearer TOKEN" alone.
    tokens = [found[1] for value in values if (found := _CREDENTIAL.fullmatch(value))]
    return Scrubber([*values, *map(str.strip, values), *tokens])
