"""Small modules for tests, written in WAT. Each builder gives a module's bytes.

agent([call(1, "weather", city="Oslo")], [finish("done")])    two turns
agent([call(1, "weather")], LOOP)                             never ends its second turn
"""

import json
from typing import NamedTuple

import wasmtime

from parl_executor_wasm import binary
from parl_schemas.abi import ABI_VERSION, MANIFEST_SECTION

_PAIR, _SCRATCH, _TEXTS = 8, 64, 1024


class Code(NamedTuple):
    """Instructions to run in place of a reply. They may be followed by the reply `then`."""

    wat: str
    then: object = None


def call(id, tool, **args):
    return {"op": "call", "id": id, "tool": tool, "args": args}


def sleep(id, ms):
    return {"op": "sleep", "id": id, "ms": ms}


def log(text):
    return {"op": "log", "text": text}


def finish(output=None):
    return {"op": "finish", "output": output}


def fail(error, cause="error"):
    return {"op": "fail", "error": error, "cause": cause}


LOOP = Code("(loop $again (br $again))")
BOMB = Code("(loop $more (br_if $more (i32.ne (memory.grow (i32.const 16)) (i32.const -1))))")
RECURSE = Code("(call $recurse)")
TRAP = Code("")
ECHO = Code("(return (call $echo (local.get $at) (local.get $size)))")
"""Finishes, with the turn's event as its output."""


def agent(*replies, last_words=None, abi=ABI_VERSION, sdk="wat", pages=2, fields=""):
    """Gives these replies, one a turn, whatever it is told; after them it traps.

    A reply is a list of commands, bytes to return as they are, or `Code`. `fields` is more WAT
    for the module. Turns are counted both in a global and in memory, and it traps if they differ.
    """
    texts = bytearray()

    def text(data):
        texts.extend(data)
        return f"(i32.const {_TEXTS + len(texts) - len(data)}) (i32.const {len(data)})"

    def give(reply):
        if reply is None:
            return "(unreachable)"
        if isinstance(reply, Code):
            return reply.wat + give(reply.then)
        data = reply if isinstance(reply, bytes) else json.dumps({"commands": reply}).encode()
        return f"(return (call $reply {text(data)}))"

    turns = "".join(
        f"(if (i32.eq (global.get $turns) (i32.const {n})) (then {give(reply)}))"
        for n, reply in enumerate(replies, 1)
    )
    words, opening = give(last_words), b'{"commands":[{"op":"finish","output":'
    echo, heap = text(opening), _TEXTS + len(texts) + 64
    escaped = "".join(f"\\{byte:02x}" for byte in texts)
    wat = f"""(module
      {fields}
      (memory (export "memory") {max(pages, heap // binary.PAGE_BYTES + 1)})
      (data (i32.const {_TEXTS}) "{escaped}")
      (global $turns (mut i32) (i32.const 0))
      (func $recurse (call $recurse))
      (func $reply (param $at i32) (param $size i32) (result i32)
        (i32.store (i32.const {_PAIR}) (local.get $at))
        (i32.store (i32.const {_PAIR + 4}) (local.get $size))
        (i32.const {_PAIR}))
      (func $echo (param $at i32) (param $size i32) (result i32)
        (memory.copy (i32.const {heap - len(opening)}) {echo})
        (i32.store (i32.add (local.get $at) (local.get $size)) (i32.const 0x7d5d7d))
        (call $reply
          (i32.const {heap - len(opening)})
          (i32.add (local.get $size) (i32.const {len(opening) + 3}))))
      (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
        (local $more i32)
        (local.set $more (i32.sub
          (i32.shr_u (i32.add (local.get $size) (i32.const {heap + 65540})) (i32.const 16))
          (memory.size)))
        (if (i32.gt_s (local.get $more) (i32.const 0))
          (then (drop (memory.grow (local.get $more)))))
        (i32.const {heap}))
      (func (export "step") (param $at i32) (param $size i32) (result i32) (local $n i32)
        (if (i32.eqz (local.get $size)) (then {words}))
        (if (i32.ne (global.get $turns) (i32.load (i32.const {_SCRATCH}))) (then (unreachable)))
        (global.set $turns (i32.add (global.get $turns) (i32.const 1)))
        (i32.store (i32.const {_SCRATCH}) (global.get $turns))
        {turns}
        (unreachable)))"""
    return module(wat, abi=abi, sdk=sdk)


def module(wat, abi=ABI_VERSION, sdk="wat"):
    """Any module, with a manifest unless `abi` is None."""
    data = bytes(wasmtime.wat2wasm(wat))
    if abi is None:
        return data
    manifest = binary.custom(MANIFEST_SECTION, json.dumps({"abi": abi, "sdk": sdk}).encode())
    return binary.write_sections([manifest], header=data)


def answering(output):
    return agent([finish(output)])


def chain(tool, count, output="done"):
    """Calls the tool that many times, one after another, with `n` from 0."""
    return agent(*([call(n + 1, tool, n=n)] for n in range(count)), [finish(output)])


def with_imports():
    """A module that imports wasi_snapshot_preview1.fd_write and env.now."""
    imports = '(import "wasi_snapshot_preview1" "fd_write" (func)) (import "env" "now" (func))'
    return agent([finish()], fields=imports)


def other_abi(abi=ABI_VERSION + 1):
    return agent([finish()], abi=abi)


def not_compiling():
    """A module that passes `check`, but that the compiler refuses."""
    return agent([finish()], fields="(func (result i32))")


def component():
    return bytes(wasmtime.wat2wasm("(component)"))
