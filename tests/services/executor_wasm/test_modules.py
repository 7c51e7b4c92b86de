import random
import subprocess
import sys

import pytest

from parl_executor_wasm import binary
from parl_executor_wasm.modules import BadModule, MissingModule, ModuleStore, check, name_of
from parl_infra.redis.store import RedisStore
from parl_schemas.abi import Manifest
from parl_schemas.settings import Settings
from tests.harness.waiting import until
from tests.services.executor_wasm import wat

GOOD = wat.answering(1)
REALLOC = '(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 0))'


def with_manifest(data, text):
    return binary.write_sections([binary.custom("parl", text)], header=data)


REFUSED = {
    "is not a WASM module": b"#!/bin/sh\n",
    "is a WASM component": wat.component(),
    "is not valid WASM: it ends too soon": GOOD[:-5],
    "may have none: wasi_snapshot_preview1.fd_write, env.now": wat.with_imports(),
    "has no manifest": wat.agent(abi=None),
    "has 2 manifests": with_manifest(GOOD, b'{"abi": 1}'),
    "a manifest that can't be read: abi": with_manifest(wat.agent(abi=None), b'{"abi": "1"}'),
    "ABI version 7, and this runtime has ABI version 1": wat.other_abi(7),
    "does not export memory, step": wat.module(f"(module {REALLOC})"),
    "exports step, but not as a function (i32, i32) -> (i32)": wat.module(
        f'(module (memory (export "memory") 1) {REALLOC} (func (export "step")))'
    ),
    "has 2 memories": wat.agent(fields="(memory 1)"),
    "holds a reference": wat.agent(fields="(global (mut funcref) (ref.null func))"),
    "exports parl:start": wat.agent(fields='(func (export "parl:start"))'),
}


def test_a_good_module_gives_its_manifest():
    assert check(GOOD, "a.wasm") == Manifest(abi=1, sdk="wat")


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(words):
    with pytest.raises(BadModule, match=r"^a\.wasm ") as raised:
        check(REFUSED[words], "a.wasm")
    assert words in str(raised.value)


def test_a_damaged_module_passes_or_is_refused_in_words():
    chance = random.Random(1)
    for _ in range(3000):
        data = bytearray(GOOD[: chance.choice([len(GOOD), chance.randrange(1, len(GOOD))])])
        data[chance.randrange(min(len(data), 120))] = chance.randrange(256)
        try:
            check(bytes(data), "a.wasm")
        except BadModule as error:
            assert str(error).startswith("a.wasm ")


def test_checking_and_tables_do_not_load_wasmtime():
    code = "import sys, parl_executor_wasm.modules, parl_executor_wasm.tables; "
    subprocess.run([sys.executable, "-c", code + "sys.exit('wasmtime' in sys.modules)"], check=True)


@pytest.fixture(params=["sqlite", "redis"])
async def store(request, bench):
    if request.param == "sqlite":
        yield bench.store
        return
    store = RedisStore(request.getfixturevalue("redis").address, Settings())
    yield store
    await store.close()


async def lost(modules, name):
    try:
        await modules.get(name)
    except MissingModule:
        return True
    return False


async def test_a_module_of_several_pieces_comes_back_whole_until_it_expires(store):
    modules, data = ModuleStore(store), random.randbytes(1000) * 9000
    name = await modules.put(data)
    assert name == name_of(data) and await modules.get(name) == data
    await modules.expire(name, 1)
    await until(lambda: lost(modules, name))
    await modules.expire(name, 60_000)
    assert await lost(modules, name)


async def test_a_put_cancels_an_earlier_expiry(store):
    modules, kept, other = ModuleStore(store), random.randbytes(9), random.randbytes(9)
    for data in (kept, other):
        await modules.expire(await modules.put(data), 200)
    await modules.put(kept)
    await until(lambda: lost(modules, name_of(other)))
    assert await modules.get(name_of(kept)) == kept


async def test_bytes_that_do_not_match_their_name_are_not_given_out(bench):
    one, two = await bench.modules.put(b"one"), await bench.modules.put(b"two")
    held = await bench.store.get(f"parl:module:{two}:0")
    for value in (held, held[:-3], b"", b"\x02" + held[1:]):
        await bench.store.put(f"parl:module:{one}:0", value, 60_000)
        assert await lost(bench.modules, one)
