"""Answers to `ask_user` that come as typed text: on a terminal, or in a form."""

import sys
from contextlib import suppress
from typing import Any

from parl import display
from parl.run import Run
from parl_executor_python.threads import Threads
from parl_infra.tasks import first_of
from parl_schemas.errors import ConfigError, Conflict
from parl_schemas.masking import masked
from parl_schemas.outcomes import Status
from parl_schemas.shapes import read_json

_ENDS = (Status.SUCCESS, Status.FAILED, Status.CANCELLED)
_threads = Threads()  # Nothing interrupts a read of the input, and these don't hold up an exit.


def typed_answer(question: dict[str, Any], text: str) -> Any:
    """The text itself if the question takes it, and otherwise the JSON that it spells."""
    from parl_core.machine.kinds.question import misfits  # Slow to import.

    with suppress(ValueError):
        if misfits(question, text):
            return read_json(text)
    return text


def _read_line() -> str:
    """Unbuffered, since Python aborts at exit if a thread holds the lock of `sys.stdin`."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as source:
        return source.readline().decode(sys.stdin.encoding, errors="replace")


async def ask_on_terminal(run: Run, step: int) -> None:
    """Asks until the step has its answers. The end of the input declines."""

    async def ask() -> None:
        while (view := masked(await run.status()).steps[step]).waits_for == "answer":
            item, call = next((i, call) for i, call in enumerate(view.calls) if call.waits_for)
            question = call.args or {}
            limits = [
                display.json_text(question[k]) for k in ("choices", "schema") if question.get(k)
            ]
            print(
                display.safe(question["question"]), *limits, end="\n> ", file=sys.stderr, flush=True
            )
            line = str(await _threads.run(_read_line))
            try:
                if line:
                    await run.respond(step, typed_answer(question, line.strip()), item=item)
                else:
                    await run.deny(step)
            except (ConfigError, Conflict) as error:
                display.print_error(str(error))

    async def ended_otherwise() -> None:
        async for event in run.events():
            if event.step == step and event.status in _ENDS:
                return

    await first_of(ask(), ended_otherwise())
