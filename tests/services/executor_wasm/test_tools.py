from pathlib import Path

import pytest

from parl_executor.calls.attempts import attempt_one
from parl_executor_wasm.loading import load
from parl_executor_wasm.tables import agent_tables, tool_tables
from parl_schemas.errors import ConfigError
from parl_schemas.messages import Call
from parl_schemas.records import Failure
from parl_schemas.settings import Settings
from tests.services.executor_wasm import wat


@pytest.fixture
def declare(tmp_path):
    def declare(data, **keys):
        if data is not None:
            (tmp_path / "t.wasm").write_bytes(data)
        return Settings(wasm={"t": {"module": tmp_path / "t.wasm", "idempotent": True} | keys})

    return declare


def call(**args):
    fixed = {"step": 1, "attempt": 1, "created_at": 1, "dispatched_at": 1, "timeout_ms": 60_000}
    return Call(
        request_id="r", call="1", app="a", tool="t", args=args, max_result_bytes=1000, **fixed
    )


async def test_each_call_has_a_new_instance_and_its_arguments_as_the_intent(declare):
    parameters = {"properties": {"n": {"type": "integer"}}}
    settings = declare(wat.agent(wat.ECHO), parameters=parameters, description="D", max_qps=5)
    async with load(settings) as (tool,):
        assert (tool.spec.name, tool.spec.description, tool.spec.profile.max_qps) == ("t", "D", 5)
        for n in range(2):
            event = (await attempt_one(tool, call(n=n))).output
            assert (event["turn"], event["intent"], len(event["seed"])) == (0, {"n": n}, 32)
        assert "n: 'x' is not of type" in (await attempt_one(tool, call(n="x"))).error


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ([wat.call(1, "other")], "did not finish in one step"),
        ([wat.fail("no such city")], "no such city"),
        (wat.LOOP, "over 30 ms (max_exec_time_ms)"),
        (wat.BOMB, "the limit is 9 MB"),
    ],
)
async def test_a_fault_fails_the_call_for_good(declare, reply, words):
    time_ms = 30 if reply is wat.LOOP else 10_000
    settings = declare(wat.agent(reply), max_exec_time_ms=time_ms, wasm_memory_limit_mb=9)
    async with load(settings) as (tool,):
        result = await attempt_one(tool, call())
    assert result.failure is Failure.PERMANENT and words in result.error


@pytest.mark.parametrize(
    ("data", "keys", "words"),
    [
        (None, {}, r"there is no .*t\.wasm; run `parl build`"),
        (wat.other_abi(), {}, r".*t\.wasm is for ABI version 2"),
        (wat.not_compiling(), {}, "the module .* does not compile"),
        (wat.answering(1), {"max_qsp": 1}, "max_qsp is not a key .* did you mean max_qps"),
        (wat.answering(1), {"parameters": {"type": "array"}}, "parameters must be"),
    ],
    ids=["unbuilt", "abi", "invalid", "misspelt", "schema"],
)
async def test_a_bad_declaration_is_refused_with_its_place(declare, data, keys, words):
    with pytest.raises(ConfigError, match=rf"^wasm\.t: {words}"):
        async with load(declare(data, **keys)):
            pass


def test_a_module_is_in_the_build_folder_unless_its_table_says():
    settings = Settings(agents={"a": {"tools": ["t"]}}, wasm={"t": {"module": "x.wasm"}})
    assert agent_tables(settings)["a"].path("a") == Path("build/a.wasm")
    assert tool_tables(settings)["t"].path("t") == Path("x.wasm")


@pytest.mark.parametrize(
    ("name", "table", "words"),
    [
        ("a", {"tols": []}, "tols is not a key of this table; did you mean tools?"),
        ("a", {"model": "m"}, "a setting goes above the first"),
        ("a", {"max_exec_time_ms": 0}, "max_exec_time_ms: Input should be greater than 0"),
        ("../a", {}, "give it a name of letters"),
    ],
)
def test_a_bad_table_of_an_agent_is_refused_with_its_place(name, table, words):
    with pytest.raises(ConfigError) as raised:
        agent_tables(Settings(agents={name: table}))
    assert str(raised.value).startswith(f"agents.{name}: ") and words in str(raised.value)
