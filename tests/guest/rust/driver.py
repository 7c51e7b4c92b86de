"""A host that is nothing but agent.wit on wasmtime, so that these tests judge only the SDK."""

import json
import struct

import wasmtime

from parl_executor_wasm import binary
from parl_executor_wasm.binary import Export, Id, Kind, Reader, Section
from parl_schemas.abi import StepReply

SEED = "0123456789abcdef" * 2
FUEL = 200_000_000
MEMORY_BYTES = 16 << 20


class Program:
    """A compiled module. Fuel counts its instructions, which unlike time is exact."""

    def __init__(self, path):
        config = wasmtime.Config()
        config.consume_fuel = True
        self.engine = wasmtime.Engine(config)
        self.module = wasmtime.Module(self.engine, _exporting_stack_pointer(path.read_bytes()))

    def start(self, intent, **fields):
        agent = Instance(self)
        agent.send(**{"request_id": "r1", "tenant": "acme", "intent": intent, **fields})
        return agent


class Instance:
    """`commands` is the latest reply, which is the last words if `trap` is set."""

    def __init__(self, program):
        self.store = wasmtime.Store(program.engine)
        self.store.set_limits(memory_size=MEMORY_BYTES)
        self.exports = wasmtime.Instance(self.store, program.module, []).exports(self.store)
        self.memory = self.exports["memory"]
        self.stack_top = self.exports["stack_pointer"].value(self.store)
        self.turn = self.fuel_used = 0
        self.commands, self.trap = [], None

    def answer(self, *results, **fields):
        return self.send(results=results, **fields)

    def send(self, **fields):
        event = {"turn": self.turn, "now_ns": 1000, "seed": SEED, **fields}
        self.turn += 1
        return self.send_bytes(json.dumps(event).encode())

    def send_bytes(self, event):
        self.store.set_fuel(FUEL)
        try:
            pointer = self._call("cabi_realloc", 0, 0, 1, len(event))
            self.memory.write(self.store, event, pointer)
            returned = self._call("step", pointer, len(event))
            self._read(returned)
            self._call("cabi_post_step", returned)
            self.fuel_used += FUEL - self.store.get_fuel()
        except wasmtime.Trap as trap:
            self.trap = trap.trap_code
            self.store.set_fuel(FUEL)
            self.exports["stack_pointer"].set_value(self.store, self.stack_top)
            self._read(self._call("step", 0, 0))
        return self.commands

    @property
    def output(self):
        assert self.commands[-1]["op"] == "finish", self.commands
        return self.commands[-1]["output"]

    @property
    def error(self):
        assert self.commands[-1]["op"] == "fail", self.commands
        return self.commands[-1]["error"]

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
    """The command for one call."""
    return {"op": "call", "id": id, "tool": tool, "args": args}


def cancelled(id):
    return {"op": "cancel", "id": id}


def script(*steps):
    return {"do": "script", "steps": steps}


def _exporting_stack_pointer(data):
    sections = binary.read_sections(data)
    globals_ = binary.entries(sections, Id.GLOBAL, Reader.global_)
    [index] = [index for index, each in enumerate(globals_) if each.mutable]
    exports = binary.entries(sections, Id.EXPORT, Reader.export)
    exports.append(Export("stack_pointer", Kind.GLOBAL, index))
    section = Section(Id.EXPORT, binary.vector(map(binary.write_export, exports)))
    return binary.write_sections(section if each.id == Id.EXPORT else each for each in sections)
