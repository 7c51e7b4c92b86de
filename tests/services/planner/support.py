"""Feeds a reply by hand, and reads the tokens that it gives."""

from parl_planner.replies import NativeReply, Reply
from parl_planner.toolset import Toolset
from parl_schemas.catalog import Catalog
from parl_schemas.limits import Limits
from parl_schemas.messages import PlanRequest
from parl_schemas.streams import TokenStream
from tests.core.plan.support import TOOLS


def toolset(tools=TOOLS):
    return Toolset(Catalog(tools, {}, Limits()), None)


def request(kind="plan", **fields):
    return PlanRequest(request_id="r", round=1, kind=kind, catalog="c", **fields)


class Heard:
    def __init__(self, kind="plan", native=False, tools=TOOLS, **fields):
        self.tokens = []
        asked = request(kind, may_replan=True, **fields)
        stream = TokenStream(asked, 1, self.tokens.append)
        self.reply = NativeReply(asked, stream, toolset(tools)) if native else Reply(asked, stream)

    @property
    def text(self):
        """Since the last switch."""
        start = max((token.seq for token in self.tokens if token.switch), default=0)
        return "".join(token.text for token in self.tokens[start:])

    @property
    def switches(self):
        return [(token.switch, token.reason) for token in self.tokens if token.switch]

    @property
    def faults(self):
        return [token.fault for token in self.tokens if token.fault]
