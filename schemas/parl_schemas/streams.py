"""Writing text to a run's log as `Tokens` records."""

from collections.abc import Callable
from secrets import token_hex
from typing import Any, Literal

from parl_schemas.base import Record
from parl_schemas.outcomes import Language, Usage
from parl_schemas.records import Tokens
from parl_schemas.values import escape_surrogates, printable

# Small enough never to be stored as a blob, which later records could overtake.
_PIECE_CHARS = 64_000
_BYTES_A_TOKEN = 4


def tokens_in(size: int) -> int:
    """An estimate, for a text of so many bytes."""
    return -(-size // _BYTES_A_TOKEN)


class TokenStream:
    def __init__(self, run: Record, round: int, append: Callable[[Tokens], None]) -> None:
        self.seq = 0
        self._append = append
        self._prepaid = 0
        self._names: dict[str, Any] = {"request_id": run.request_id, "tenant": run.tenant}
        self._names |= {"round": round, "stream": token_hex(6)}

    def set_language(self, language: Language | None) -> None:
        self._names["language"] = language

    def write(self, text: str) -> None:
        text = escape_surrogates(text)
        for start in range(0, len(text), _PIECE_CHARS):
            self._send(text=text[start : start + _PIECE_CHARS])

    def switch(self, to: Literal["plan", "answer"], reason: str = "") -> None:
        self._send(switch=to, reason=printable(reason, 500) or None)

    def fault(self, cause: str) -> None:
        self._send(fault=printable(cause, 500))

    def note(self, text: str) -> None:
        self._send(note=text)

    def prepay(self, prompt_tokens: int) -> None:
        """Counts a prompt as it is sent, in case the stream never ends. Its end corrects this."""
        self._send(usage=Usage(0, prompt_tokens - self._prepaid, 0))
        self._prepaid = prompt_tokens

    def heartbeat(self) -> None:
        self._send()

    def end(
        self,
        end: Literal["stop", "length", "broken", "error"],
        error: str | None = None,
        usage: Usage | None = None,
    ) -> None:
        self._send(end=end, error=error, usage=self._less_prepaid(usage))

    def run_out_of_tokens(self, usage: Usage | None = None) -> None:
        self._send(end="error", out_of_tokens=True, usage=self._less_prepaid(usage))

    def _less_prepaid(self, usage: Usage | None) -> Usage | None:
        if not self._prepaid:
            return usage
        usage = usage or Usage()
        return Usage(0, usage.prompt_tokens - self._prepaid, usage.completion_tokens)

    def _send(self, **fields: Any) -> None:
        self._append(Tokens(seq=self.seq, **self._names, **fields))
        self.seq += 1
