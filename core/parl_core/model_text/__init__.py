"""What open models write around a reply, which both the plan parser and the planner must read.

`reasoning` lists the markers around a model's reasoning, and `call_markup` reads tool calls in each
model family's own markup. `call_mentions` finds text that looks like a call, so that none is lost.
The parser depends on all three, so a change to them after a release needs new `RULES`.
"""
