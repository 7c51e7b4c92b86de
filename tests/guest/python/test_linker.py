"""Joining core instances, on modules small enough to read."""

import pytest
import wasmtime

from parl_executor_wasm.binary import Id, Malformed, Reader, entries, read_sections
from parl_executor_wasm.building.python.component import Instance
from parl_executor_wasm.building.python.linker import link

BASE = """(module
  (memory (export "memory") 1) (data (i32.const 8) "\\05")
  (table (export "table") 4 funcref)
  (global (export "base") i32 (i32.const 1))
  (global (export "address") (mut i32) (i32.const 8))
  (func (export "relocate") (global.set 1 (i32.const 0)))
  (func (export "double") (param i32) (result i32) (i32.add (local.get 0) (local.get 0))))"""
LIBRARY = """(module
  (import "env" "memory" (memory 1))
  (import "env" "table" (table 0 funcref))
  (import "env" "base" (global $base i32))
  (import "env" "address" (global $address (mut i32)))
  (import "env" "double" (func $double (param i32) (result i32)))
  (global $total (mut i32) (i32.const 0))
  (elem (offset (i32.add (global.get $base) (i32.const 2))) $double)
  (func (export "add") (result i32)
    (drop (f64.const 0x1.010101010101p+0))
    (block (block (br_table 0 1 (i32.const 16))))
    (i32.load8_u (global.get $address))
    (block (param i32) (result i32) (call_indirect (param i32) (result i32) (i32.const 3)))
    (global.set $total (i32.add (global.get $total)))
    (call $double (global.get $total))))"""


def instance(text, **supplied):
    return Instance.of(bytes(wasmtime.wat2wasm(text)), supplied)


def linked(library=LIBRARY):
    base = instance(BASE)
    user = instance(library, env=base.exports)
    return link([base, user], user.exports)


def test_calls_tables_globals_and_data_still_meet():
    store = wasmtime.Store()
    add = wasmtime.Instance(store, wasmtime.Module(store.engine, linked()), []).exports(store)[
        "add"
    ]
    assert [add(store), add(store)] == [20, 40]


def test_unreached_code_goes_and_what_only_it_set_is_constant():
    sections = read_sections(linked())
    assert len(entries(sections, Id.CODE, Reader.sized)) == 2
    assert len(entries(sections, Id.GLOBAL, Reader.global_)) == 1


@pytest.mark.parametrize(
    ("library", "error"),
    [
        ("(module (func) (start 0))", "has not been initialised"),
        ("(module (memory 1))", "2 modules have a memory section"),
        ('(module (func (export "f") (drop (ref.func 0))))', "unsupported instruction 0xd2"),
    ],
)
def test_what_it_cannot_link_is_refused(library, error):
    with pytest.raises(Malformed, match=error):
        linked(library)
