"""What every long-running process shares: signals, readiness, logging, tracing and probes."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import uvloop

from parl_infra import garbage_collection
from parl_infra.telemetry import logs, tracing
from parl_schemas.settings import Settings

Work = Coroutine[Any, Any, None]
Ready = Callable[[], None]


@asynccontextmanager
async def lifecycle(
    name: str, settings: Settings, url: str | None = None
) -> AsyncIterator[tuple[Ready, asyncio.Event]]:
    """Gives a function to call once the service is ready, and an event that a signal sets.

    A process with a `url` is a gateway, which serves its own probes and metrics.
    """
    loop, stop, announced = asyncio.get_running_loop(), asyncio.Event(), False

    def on_signal(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)  # A second signal ends the process at once.

    def ready() -> None:
        nonlocal announced
        if not announced:
            announced = True
            if settings.ready_file is not None:
                settings.ready_file.touch()
            print(f"{name} on {url} is ready" if url else f"{name} ready", flush=True)

    def remove_ready_file() -> None:
        if settings.ready_file is not None:
            settings.ready_file.unlink(missing_ok=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    remove_ready_file()  # A killed process may have left the file.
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
        remove_ready_file()


def run_process(work: Work) -> None:
    """Runs the event loop of a process that is PARL's own, so its collector may be tuned."""

    async def main() -> None:
        collector = asyncio.create_task(garbage_collection.collect_periodically())
        await work
        collector.cancel()

    logging.getLogger("parl").setLevel(logging.INFO)
    for name in ("faust", "mode"):
        logging.getLogger(name).setLevel(logging.ERROR)
    gc.freeze()
    gc.set_threshold(*garbage_collection.THRESHOLDS)
    uvloop.run(main())


async def run_together(stop: asyncio.Event, *parts: Work) -> None:
    """Waits for every part. A part that fails sets `stop`, and its error is raised at the end."""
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
