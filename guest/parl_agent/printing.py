"""What the agent prints, kept until its turn ends."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# A loop that prints must meet the time limit, not fill the memory.
MAX_BYTES = 1 << 20


class Printed(io.RawIOBase):
    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def capture(self) -> None:
        """Becomes the interpreter's stdout and stderr."""
        stream = io.TextIOWrapper(self, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        vars(sys).update(stdout=stream, stderr=stream, __stdout__=stream, __stderr__=stream)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        kept = data[: max(MAX_BYTES - len(self._data), 0)]
        self._data += kept
        self._dropped += len(data) - len(kept)
        return len(data)

    @contextmanager
    def discarding(self) -> Iterator[None]:
        size, dropped = len(self._data), self._dropped
        try:
            yield
        finally:
            del self._data[size:]
            self._dropped = dropped

    def take(self) -> str:
        text = self._data.decode(errors="replace")
        if self._dropped:
            text += f"\n[{self._dropped:,} more bytes were printed in this turn]\n"
        self.clear()
        return text

    def clear(self) -> None:
        self._data.clear()
        self._dropped = 0
