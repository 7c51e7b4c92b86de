"""The HTTP statuses by which a server says that it has not acted on a request.

Any other status leaves a write in doubt, including these:

    3xx            A handler redirects after doing its work. Starlette's default is 307.
    406            Frameworks choose a reply's format after the handler has run.
    408, 460, 499  A proxy sends these when it gives up on a request that it has forwarded.
    424, 501       A handler passes these on from a service that it called on the way.
    503            A proxy sends this when its upstream dies in mid-request.
"""

RETRY_LATER = frozenset({421, 425, 429})

REJECTED = frozenset(
    {400, 401, 402, 403, 404, 405, 407, 409, 410, 411, 412, 413, 414, 415, 416, 417}
    | {422, 423, 426, 428, 431, 451, 505}
)
