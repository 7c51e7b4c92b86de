"""Formats log lines as JSON, labels each with its run, and masks that run's secrets."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import Any

from parl_infra.telemetry import tracing
from parl_schemas.base import Record
from parl_schemas.masking import Scrubber
from parl_schemas.settings import Settings

structured = False  # Whether lines are JSON, the only format that shows the fields of `about`.

_fields: ContextVar[dict[str, Any] | None] = ContextVar("fields", default=None)
_scrubbers: ContextVar[tuple[Scrubber, ...]] = ContextVar("scrubbers", default=())


@contextmanager
def about(run: Record, **more: Any) -> Iterator[None]:
    """Adds the run's fields to every line logged in the block, by a tool or a library too."""
    token = _fields.set({"request_id": run.request_id, "tenant": run.tenant, **more})
    try:
        yield
    finally:
        _fields.reset(token)


@contextmanager
def scrubbing(scrubber: Scrubber) -> Iterator[None]:
    """Masks the scrubber's secrets in every line that is logged in the block."""
    if scrubber:
        _scrub_all_lines()
    token = _scrubbers.set((*_scrubbers.get(), *filter(None, [scrubber])))
    try:
        yield
    finally:
        _scrubbers.reset(token)


@cache
def _scrub_all_lines() -> None:
    """Wraps the process's record factory, as a program may add handlers at any time. Records made
    outside `scrubbing` are left as they are."""
    make = logging.getLogRecordFactory()

    def scrubbed(*args: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*args, **keywords)
        if not (scrubbers := _scrubbers.get()):
            return record
        try:
            message = record.getMessage()
        except Exception:  # A wrong format must not fail the tool that logs it.
            message = f"{record.msg} {record.args}"
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
        for scrubber in scrubbers:
            message, trace = scrubber.text(message), trace and scrubber.text(trace)
        record.msg, record.args, record.exc_info, record.exc_text = message, None, None, trace
        return record

    logging.setLogRecordFactory(scrubbed)


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "service": self._service,
            "message": record.getMessage(),
        }
        if (span := tracing.current.get()) is not None:
            line["trace_id"] = tracing.trace_id(span)
        line |= _fields.get() or {}
        if trace := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            line["exception"] = trace
        return json.dumps(line)


def configure(settings: Settings, service: str) -> None:
    global structured
    if settings.log_format == "json":
        structured = True
        logging.captureWarnings(True)
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_Json(service))
