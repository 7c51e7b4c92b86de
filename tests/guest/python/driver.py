"""A host that is nothing but agent.wit on wasmtime, so that these tests judge only the SDK."""

import json
import struct
import threading
import time

import wasmtime

from parl_executor_wasm import binary
from parl_executor_wasm.binary import Export, Id, Kind, Reader, Section
from parl_executor_wasm.building.python.sandbox import quick_engine
from parl_schemas.abi import StepReply

SEED = "0123456789abcdef" * 2
NOW_NS = 1_800_000_000_123_456_789
MEMORY_BYTES = 64 << 20


class Program:
    def __init__(self, path):
        self.engine = quick_engine()
        self.module = wasmtime.Module(self.engine, _exporting_stack_pointer(path.read_bytes()))

    def start(self, intent, **fields):
        agent = Instance(self)
        agent.send(**{"request_id": "r1", "tenant": "acme", "intent": intent, **fields})
        return agent

    def run(self, code, **fields):
        """Starts the probe on the body of an `async def`."""
        return self.start({"do": "python", "code": code}, **fields)


class Instance:
    """`commands` is the latest reply, which is the last words if `trap` is set."""

    def __init__(self, program):
        self.engine = program.engine
        self.store = wasmtime.Store(program.engine)
        self.store.set_limits(memory_size=MEMORY_BYTES)
        self.exports = wasmtime.Instance(self.store, program.module, []).exports(self.store)
        self.memory = self.exports["memory"]
        self.stack_top = self.exports["stack_pointer"].value(self.store)
        self.turn, self.commands, self.trap = 0, [], None

    def answer(self, *results, **fields):
        return self.send(results=results, **fields)

    def send(self, seconds=60, **fields):
        event = json.dumps({"turn": self.turn, "now_ns": NOW_NS, "seed": SEED, **fields}).encode()
        self.turn += 1
        self.store.set_epoch_deadline(1)
        ended = threading.Event()
        threading.Thread(target=self._interrupt_after, args=(seconds, ended)).start()
        try:
            pointer = self._call("cabi_realloc", 0, 0, 1, len(event))
            self.memory.write(self.store, event, pointer)
            returned = self._call("step", pointer, len(event))
            self._read(returned)
            self._call("cabi_post_step", returned)
        except wasmtime.Trap as trap:
            self.trap = trap.trap_code
            self.store.set_epoch_deadline(1)
            self.exports["stack_pointer"].set_value(self.store, self.stack_top)
            self._read(self._call("step", 0, 0))
        finally:
            ended.set()
        return self.commands

    def _interrupt_after(self, seconds, ended):
        """Of processor time, so that a guest on a busy machine gets just as far."""
        limit = time.process_time() + seconds
        while not ended.wait(0.05):
            if time.process_time() > limit:
                self.engine.increment_epoch()
                return

    @property
    def output(self):
        assert self.commands[-1]["op"] == "finish", self.commands
        return self.commands[-1]["output"]

    @property
    def failure(self):
        assert self.commands[-1]["op"] == "fail", self.commands
        return self.commands[-1]["cause"], self.commands[-1]["error"]

    @property
    def printed(self):
        return "".join(each["text"] for each in self.commands if each["op"] == "log")

    def _call(self, name, *arguments):
        return self.exports[name](self.store, *arguments)

    def _read(self, returned):
        start, length = struct.unpack("<II", self.memory.read(self.store, returned, returned + 8))
        reply = bytes(self.memory.read(self.store, start, start + length))
        StepReply.model_validate_json(reply)
        self.commands = json.loads(reply)["commands"]


def ok(id, output=None):
    return {"id": id, "output": output}


def failed(id, error):
    return {"id": id, "error": error}


def call(tool, **args):
    """The probe's intent for one call."""
    return {"do": "call", "tool": tool, "args": args}


def called(id, tool, **args):
    return {"op": "call", "id": id, "tool": tool, "args": args}


def slept(id, ms):
    return {"op": "sleep", "id": id, "ms": ms}


def cancelled(id):
    return {"op": "cancel", "id": id}


def _exporting_stack_pointer(data):
    sections = binary.read_sections(data)
    exports = binary.entries(sections, Id.EXPORT, Reader.export)
    exports.append(Export("stack_pointer", Kind.GLOBAL, 0))
    section = Section(Id.EXPORT, binary.vector(map(binary.write_export, exports)))
    return binary.write_sections(section if each.id == Id.EXPORT else each for each in sections)
