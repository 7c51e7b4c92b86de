"""The ceiling: no engine at all."""

from contextlib import AbstractAsyncContextManager, nullcontext

from benchmarks.graphs import walk
from benchmarks.measuring import Engine


def engine(address: str) -> AbstractAsyncContextManager[Engine]:
    return nullcontext(walk)
