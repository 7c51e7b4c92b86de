import asyncio
import os
from contextlib import aclosing

import pytest

from parl_executor_wasm import compiler, engine
from parl_executor_wasm.compiler import Compiler
from parl_executor_wasm.modules import BadModule, name_of
from tests.services.executor_wasm import wat

pytestmark = pytest.mark.usefixtures("cache")


async def load(data):
    """Loads the module as a new process would. Returns whether it had to be compiled."""
    fetched = []

    async def fetch(name):
        fetched.append(name)
        return data

    async with aclosing(Compiler()) as fresh:
        programs = await asyncio.gather(*(fresh.load(name_of(data), fetch) for _ in range(3)))
    assert len(set(programs)) == 1 and len(fetched) <= 1
    return bool(fetched)


async def test_a_module_is_compiled_once_into_a_private_folder(cache):
    assert [await load(wat.answering(1)) for _ in range(2)] == [True, False]
    assert cache.stat().st_mode & 0o777 == 0o700


async def test_another_engine_does_not_use_the_file(monkeypatch):
    await load(wat.answering(1))
    monkeypatch.setattr(engine, "fingerprint", lambda: "another")
    assert await load(wat.answering(1))


async def test_a_damaged_file_is_compiled_again(cache):
    await load(wat.answering(1))
    (file,) = cache.glob("*.cwasm")
    start = file.read_bytes()[:100]
    file.unlink()
    file.write_bytes(start)
    assert [await load(wat.answering(1)) for _ in range(2)] == [True, False]


async def test_native_code_is_never_taken_for_a_module(cache):
    await load(wat.answering(1))
    with pytest.raises(BadModule, match="is not a WASM module"):
        await load(next(cache.glob("*.cwasm")).read_bytes())


async def test_a_cache_that_others_can_write_to_is_not_read(cache, caplog):
    await load(wat.answering(1))
    cache.chmod(0o777)
    assert await load(wat.answering(1))
    assert "other users can write to" in caplog.text


async def test_the_least_recently_loaded_go_when_the_cache_is_full(cache, monkeypatch):
    await load(wat.answering(1)), await load(wat.answering(2))
    for file in cache.glob("*.cwasm"):
        os.utime(file, (1, 1))
    monkeypatch.setattr(compiler, "MAX_CACHE_BYTES", file.stat().st_size * 2.5)
    assert [await load(wat.answering(n)) for n in (1, 3, 1, 2)] == [False, True, False, True]


async def test_two_processes_compile_one_module_at_once(cache, monkeypatch):
    monkeypatch.setattr(compiler, "IN_PROCESS_BYTES", 0)
    await asyncio.gather(load(wat.answering(1)), load(wat.answering(1)))
    assert sorted(file.suffix for file in cache.iterdir()) == [".cwasm", ".lock"]
    with pytest.raises(BadModule, match=r"does not compile: .*type mismatch"):
        await load(wat.not_compiling())


async def test_one_module_does_not_wait_for_another():
    async def never(name):
        await asyncio.Event().wait()

    async def fetch(name):
        return wat.answering(1)

    async with aclosing(Compiler()) as shared:
        stuck = asyncio.create_task(shared.load("0" * 64, never))
        await shared.load(name_of(wat.answering(1)), fetch)
        assert not stuck.done()
    await asyncio.wait([stuck])
