"""The API keys that a step's error may quote, as some providers do when they refuse one."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from parl_schemas.masking import Scrubber

_SECRET_NAME = re.compile(r"key|token|secret|password|authorization", re.IGNORECASE)
_SHORTEST_KEY = 8
_MAX_CAUSES = 20


def scrubber_for(error: BaseException, keys: Iterable[str]) -> Scrubber:
    """For these keys, those in the environment, and those in the requests that failed."""
    named = [*os.environ.items(), *_sent_with(error), *(("key", key) for key in keys)]
    words = (word for name, text in named if _SECRET_NAME.search(name) for word in text.split())
    return Scrubber(word for word in words if len(word) >= _SHORTEST_KEY)


def _sent_with(error: BaseException) -> Iterator[tuple[str, str]]:
    """HTTP clients put the request on their exceptions, and frameworks chain those."""
    errors = [error]
    for each in errors:
        if len(errors) < _MAX_CAUSES:
            errors += filter(None, [each.__cause__ or each.__context__])
            errors += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        request = vars(each).get("request") or vars(each).get("_request")
        query = getattr(getattr(request, "url", None), "params", None)
        for fields in (getattr(request, "headers", None), query):
            if isinstance(fields, Mapping):
                yield from ((str(name), str(value)) for name, value in fields.items())
