"""LangChain's messages, and a node's update to its graph's state, as JSON for the log and back.

A hook often returns the whole conversation with one message changed. A message that the state has
already is logged as its place, counted from the end, since its id may differ on a replay.
"""

from collections.abc import Sequence
from copy import deepcopy
from enum import Enum
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, messages_from_dict
from langgraph.types import Command, Send
from pydantic_core import to_jsonable_python

from parl_executor_python.agents import recording


def dump_message(message: BaseMessage) -> dict[str, Any]:
    """With an id, or each replay would make up another, and a later step may refer to it."""
    message.id = message.id or str(uuid4())
    fields = {key: value for key, value in message if value or key == "content"}
    if "artifact" in fields:
        fields["artifact"] = to_jsonable_python(fields["artifact"], fallback=str)
    return dict(to_jsonable_python(fields))


def load_message(fields: dict[str, Any]) -> BaseMessage:
    data = {k: v for k, v in fields.items() if fields["type"] != "remove" or k == "id"}
    return messages_from_dict([{"type": fields["type"], "data": data}])[0]


class Recorder:
    """Made before a node runs, with the messages of its state."""

    def __init__(self, messages: Sequence[BaseMessage] = ()) -> None:
        self._messages, self._before = list(messages), deepcopy(messages)
        self._places = {message.id: n - len(messages) for n, message in enumerate(messages)}

    def dump(self, update: Any) -> Any:
        """With the messages that the node changed in place."""
        places = (n for n in self._places.values() if self._messages[n] != self._before[n])
        edits = [[n, dump_message(self._messages[n])] for n in places]
        return {"$edits": edits, "then": self._dump(update)} if edits else self._dump(update)

    def _dump(self, value: Any) -> Any:
        match value:
            case BaseMessage() if value.id in self._places:
                if value == self._messages[place := self._places[value.id]]:
                    return {"$kept": [place, place + 1]}
                return {"$message": dump_message(value), "place": place}
            case BaseMessage():
                return {"$message": dump_message(value)}
            case Command():
                fields = {key: getattr(value, key) for key in ("update", "goto", "graph")}
                return {"$command": self._dump(fields)}
            case Send():
                return {"$send": [value.node, self._dump(value.arg)]}
            case list() | tuple():
                return _joined([self._dump(item) for item in value])
            case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: self._dump(item) for key, item in value.items()}
            case None | str() | int() | float() if not isinstance(value, Enum):
                return value
        return {"$value": recording.dump(value)}


def _joined(items: list[Any]) -> list[Any]:
    joined: list[Any] = []
    for item in items:
        match joined[-1:], item:
            case [{"$kept": [start, stop]}], {"$kept": [place, end]} if place == stop:
                joined[-1] = {"$kept": [start, end]}
            case _:
                joined.append(item)
    return joined


def load(value: Any, messages: Sequence[BaseMessage] = ()) -> Any:
    """`messages` are those of the node's state, and get its changes in place."""
    match value:
        case {"$edits": edits, "then": update}:
            for place, fields in edits:
                for key, part in load_message(fields | {"id": messages[place].id}):
                    setattr(messages[place], key, part)
            return load(update, messages)
        case {"$kept": [place, _]}:
            return messages[place]
        case {"$message": fields, "place": place}:
            return load_message(fields | {"id": messages[place].id})
        case {"$message": fields}:
            return load_message(fields)
        case {"$command": fields}:
            return Command(**load(fields, messages))
        case {"$send": [node, arg]}:
            return Send(node, load(arg, messages))
        case {"$value": recorded}:
            return recording.load(recorded)
        case list():
            return [each for item in value for each in _items(item, messages)]
        case dict():
            return {key: load(item, messages) for key, item in value.items()}
    return value


def _items(item: Any, messages: Sequence[BaseMessage]) -> Sequence[Any]:
    match item:
        case {"$kept": [start, stop]}:
            return messages[start : stop or None]
    return [load(item, messages)]
