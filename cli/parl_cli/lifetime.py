"""What the commands that go on until they are stopped share: signals, readiness and probes."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from parl_infra import garbage_collection
from parl_infra.telemetry import logs, tracing
from parl_schemas.settings import Settings

Work = Coroutine[Any, Any, None]
Ready = Callable[[], None]


@asynccontextmanager
async def lifetime(
    name: str, settings: Settings, url: str | None = None
) -> AsyncIterator[tuple[Ready, asyncio.Event]]:
    """A function that announces the service, and an event that asks it to drain."""
    loop, stop, announced = asyncio.get_running_loop(), asyncio.Event(), False

    def on_signal(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)  # A second one does not wait.

    def ready() -> None:
        nonlocal announced
        if not announced:
            announced = True
            if settings.ready_file is not None:
                settings.ready_file.touch()
            print(f"{name} on {url} is ready" if url else f"{name} ready", flush=True)

    def withdraw() -> None:
        if settings.ready_file is not None:
            settings.ready_file.unlink(missing_ok=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    withdraw()  # One that a killed process left.
    logs.configure(settings, name)
    try:
        async with AsyncExitStack() as stack:
            stack.enter_context(tracing.exporting(settings, name))
            if url is None and settings.metrics_port is not None:
                from parl_infra.telemetry.probes import serving

                probes = serving(settings, lambda: announced and not stop.is_set())
                await stack.enter_async_context(probes)
            yield ready, stop
    finally:
        withdraw()


def run_forever(work: Work) -> None:
    import uvloop

    async def tidily() -> None:
        with garbage_collection.periodic_collection():
            await work

    logging.getLogger("parl").setLevel(logging.INFO)
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # Faust's clients log every retry.
    gc.freeze()
    gc.set_threshold(*garbage_collection.THRESHOLDS)
    uvloop.run(tidily())


async def together(stop: asyncio.Event, *parts: Work) -> None:
    """Until all have drained. If one fails the others are stopped, and its error is raised."""
    errors: list[Exception] = []

    async def watched(part: Work) -> None:
        try:
            await part
        except Exception as error:
            errors.append(error)
            stop.set()

    await asyncio.gather(*map(watched, parts))
    if errors:
        raise errors[0]
