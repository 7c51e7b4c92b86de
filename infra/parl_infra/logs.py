"""Log lines as JSON."""

import json
import logging
from datetime import UTC, datetime

from parl_schemas.settings import Settings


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
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(settings: Settings, service: str) -> None:
    if settings.log_format == "json":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_Json(service))
