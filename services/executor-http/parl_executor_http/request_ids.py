"""Detects, by `X-Request-ID`, a reply that belongs to another request.

Many servers answer with an id of their own, which proves nothing. Only an id that PARL made for a
different request shows a mix-up. So an id has three parts, which any executor can recognise:

    17 digits  The start of a random UUID, so that the whole id is a valid UUID
     7 digits  The subject: the same for all requests that one reply may rightly answer
     8 digits  A fixed marker
"""

import re
from collections.abc import Iterable
from hashlib import sha256
from uuid import uuid4

from parl_executor_http.endpoint import Endpoint, Request
from parl_executor_http.options import READS
from parl_schemas.messages import Call

_MARKER = "9a71c4e5"
_SUBJECT = re.compile(rf"[0-9a-f]{{17}}([0-9a-f]{{7}}){_MARKER}")


def new_id(endpoint: Endpoint, request: Request, call: Call) -> str:
    subject = unique = uuid4().hex
    if call.repeatable and request.method in READS:
        # A cache answers with the headers of the reply that it stored. Only the headers that are
        # arguments count, as the digest of a password would help to guess the password.
        names = [slot.name.lower() for slot in endpoint.slots if slot.place == "header"]
        subject = repr((str(request.url), [request.headers.get(name) for name in names]))
    elif call.repeatable:
        subject = call.idempotency_key  # A server may replay its reply to an earlier attempt.
    return f"{unique[:17]}{sha256(subject.encode()).hexdigest()[:7]}{_MARKER}"


def is_for_another_request(sent: str, echoed: Iterable[str]) -> bool:
    """A proxy may add an id of its own beside the echo, or spell a UUID with hyphens."""
    subjects = _SUBJECT.findall(",".join(echoed).lower().replace("-", ""))
    return bool(subjects) and _SUBJECT.findall(sent)[0] not in subjects
