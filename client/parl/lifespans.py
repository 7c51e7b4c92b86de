"""An app's lifespans: async generators that run around a process's serving of the app."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from parl_schemas.errors import ConfigError, ParlError, describe_error

Lifespan = Callable[[], AsyncIterator[Any] | AbstractAsyncContextManager[Any]]


def check(lifespan: Lifespan) -> None:
    if not inspect.isasyncgenfunction(inspect.unwrap(lifespan)):
        raise ConfigError("a lifespan is an `async def` with one `yield`")
    try:
        inspect.signature(lifespan).bind()
    except TypeError:
        raise ConfigError(f"the lifespan {lifespan.__name__} must take no arguments") from None


@asynccontextmanager
async def entered(lifespan: Lifespan) -> AsyncIterator[None]:
    """What follows its `yield` runs however the serving ends, with no `finally` needed."""
    made = lifespan()
    manager = asynccontextmanager(lambda: made)() if isinstance(made, AsyncIterator) else made
    try:
        await manager.__aenter__()
    except Exception as error:
        cause = describe_error(error)
        raise ParlError(f"the lifespan {lifespan.__name__} failed to start: {cause}") from error
    try:
        yield
    finally:
        await manager.__aexit__(None, None, None)
