"""An agent's wait for a message, and the mailbox that keeps messages until then.

A message leaves the mailbox only as the first result of a turn that is being sent. So no
cancellation of its call can be on the way, and a time-out or a lost race never loses a message.
"""

from typing import Any

from pydantic_core import to_json

from parl_core.machine import events, usage
from parl_core.machine.call_state import CallState
from parl_core.machine.commands import SendReply
from parl_core.machine.kinds.built_in import BuiltInKind
from parl_core.machine.state import Mailbox, Run
from parl_core.machine.transition import Transition
from parl_schemas.messages import SendReceipt
from parl_schemas.outcomes import Status, StepOutcome
from parl_schemas.records import Send


class Receive(BuiltInKind):
    name = "receive"
    stops_clock = True

    def make(self, tx: Transition, call: CallState, args: dict[str, Any]) -> None:
        mailbox, name = _mailbox(tx.run), args["name"]
        mailbox.receivers.setdefault(name, []).append(call.id)
        if len(mailbox.receivers[name]) > len(mailbox.unread.get(name, ())):
            assert call.step_id is not None
            step = tx.run.graph.steps[call.step_id]
            events.mark_step(
                tx, step, Status.WAITING, detail={"args": args, "waits_for": "message"}
            )

    def stop(self, tx: Transition, call: CallState, reason: str) -> None:
        receivers, name = _mailbox(tx.run).receivers, call.args["name"]
        _take(receivers, name, receivers[name].index(call.id))
        super().stop(tx, call, reason)

    def describe(self, call: CallState, shown: StepOutcome) -> None:
        shown.waits_for = "message" if shown.status is Status.WAITING else None


RECEIVE_MESSAGE = Receive()


def hand_over(tx: Transition) -> None:
    """Ends the call, if any, whose message came first."""
    mailbox = _mailbox(tx.run)
    if names := mailbox.receivers.keys() & mailbox.unread.keys():
        name = min(names, key=lambda name: mailbox.unread[name][0][0])
        call = tx.run.calls.by_id[_take(mailbox.receivers, name)]
        _, call.output = _take(mailbox.unread, name)
        RECEIVE_MESSAGE.end(tx, call, Status.SUCCESS)


def on_send(tx: Transition, send: Send) -> None:
    run, refusal = tx.run, None
    if run.agent is None or run.program is not None:
        refusal = "is not an agent's, so it can receive no message"
    elif send.message_id not in run.agent.mailbox.message_ids:
        refusal = _keep(tx, run.agent.mailbox, send)
    if send.reply_to is not None:
        receipt = SendReceipt(
            request_id=run.request_id,
            tenant=run.tenant,
            message_id=send.message_id,
            refusal=refusal,
        )
        tx.commands.append(SendReply((send.reply_to,), receipt))


def _keep(tx: Transition, mailbox: Mailbox, send: Send) -> str | None:
    """Gives the refusal, if any. A message past a limit is refused, and does not fail the run."""
    run, limits, size = tx.run, tx.limits, len(to_json(send.value))
    if run.verdict.status is not None or (run.agent and run.agent.has_ended):
        return "has ended, or is being undone, so it can receive no message"
    if len(mailbox.message_ids) >= limits.max_steps:
        return f"has had its limit of {limits.max_steps:,} messages (max_steps)"
    if run.usage.total_bytes + size > limits.max_run_bytes:
        return f"has no room for it in its limit of {limits.max_run_bytes:,} bytes (max_run_bytes)"
    usage.spend(tx, size)
    usage.count_result(run, size)
    mailbox.message_ids[send.message_id] = None
    mailbox.unread.setdefault(send.name, []).append((len(mailbox.message_ids), send.value))
    return None


def note_unread(run: Run) -> None:
    """The run is ending."""
    for name, values in _mailbox(run).unread.items():
        events.add_note(run, f"messages named {name} that were never received: {len(values)}")


def _mailbox(run: Run) -> Mailbox:
    assert run.agent is not None
    return run.agent.mailbox


def _take(queues: dict[str, list[Any]], name: str, index: int = 0) -> Any:
    item = queues[name].pop(index)
    if not queues[name]:
        del queues[name]
    return item
