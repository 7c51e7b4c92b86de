"""From source files to a module, or to an error that says what to change."""

import tomllib

import pytest

import parl_guest
from parl_executor_wasm.building import python
from parl_executor_wasm.building.python import generic, sandbox
from parl_executor_wasm.modules import check
from parl_schemas.errors import ConfigError, ParlError
from tests.guest.python import python_probe
from tests.guest.python.driver import Program, called, ok

AGENT = "async def handle_intent(intent):\n    return 1\n"


@pytest.fixture
def build(tmp_path):
    def build(source, siblings=None, name="agent.py", say=print):
        for path, text in {name: source, **(siblings or {})}.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(text if isinstance(text, bytes) else text.encode())
        python.build(tmp_path / name, tmp_path / "out.wasm", say)
        return tmp_path / "out.wasm"

    return build


def test_a_module_fits_the_abi():
    assert check(python_probe().read_bytes(), "probe").sdk == f"python {python.sdk_version()}"


def test_the_sdk_has_the_distributions_version():
    project = tomllib.loads((parl_guest.ROOT.parents[1] / "pyproject.toml").read_text())
    assert python.sdk_version() == project["project"]["version"]


def test_the_template_shops_only_when_it_is_cold(build):
    program = Program(build((parl_guest.ROOT / "templates/python-wasm/agent.py").read_text()))
    intent = {"city": "beijing", "action": "check_weather"}
    cold, warm = program.start(intent), program.start(intent)
    assert cold.commands == [called(1, "weather", city="beijing")]
    cold.answer(ok(1, {"temperature": 14, "condition": "windy"}))
    assert cold.commands[-1] == called(2, "search_shop", query="coat")
    cold.answer(ok(2, [{"name": "coat", "price": 1}]))
    assert cold.output == {
        "city": "beijing",
        "temperature": 14,
        "advice": "It is cold: wear a coat.",
        "products": [{"name": "coat", "price": 1}],
    }
    warm.answer(ok(1, {"temperature": 15, "condition": "sunny"}))
    assert warm.output["products"] == []
    assert "unknown action" in program.start({**intent, "action": "fly"}).failure[1]


def test_a_tool_with_siblings_takes_keywords_and_ends_in_its_first_turn(build, tmp_path):
    source = """
import sys
from parl_agent import tool
from words import split

@tool
def count(text, scale=1):
    loaded = "statistics" in sys.modules
    import statistics
    from loose.late import BONUS
    return [len(split(text)) * scale + BONUS, loaded]
"""
    siblings = {
        "words/__init__.py": "from .inner import split",
        "words/inner.py": "from . import gap\ndef split(text): return text.split(gap.GAP)",
        "words/gap.py": "GAP = ' '",
        "loose/late.py": "BONUS = 100",
        "unused.py": "PASSWORD = 'not-for-the-module'",
    }
    module = build(source, siblings, name="word-count.py")
    assert b"not-for-the-module" not in module.read_bytes()
    assert str(tmp_path).encode() not in module.read_bytes()
    program = Program(module)
    finished = program.start({"text": "a b", "scale": 2})
    assert finished.commands == [{"op": "finish", "output": [104, True]}]
    assert "unexpected keyword argument 'txet'" in program.start({"txet": ""}).failure[1]


def test_a_bom_and_crlf_make_no_difference(build):
    source = 'import other\nTEXT = """a\nb"""\n' + AGENT
    clean = build(source, {"other.py": "X = 1\n"}).read_bytes()
    marked = "\ufeff" + source.replace("\n", "\r\n")
    assert build(marked, {"other.py": "\ufeffX = 1\r\n"}).read_bytes() == clean


def test_top_level_code_runs_in_the_sandbox_and_its_print_is_shown(build, tmp_path):
    said = []
    source = f"import os\nprint('sees', os.path.exists({str(tmp_path)!r}))\n{AGENT}"
    build(source, say=said.append)
    assert said[-1] == "sees False"


def test_imports_that_may_fail_or_never_run_are_no_error(build):
    source = """
import sys, calendar
from typing import TYPE_CHECKING
from parl_agent import agent
if TYPE_CHECKING:
    import numpy
try:
    import ujson
except ImportError:
    pass
if sys.version_info < (3, 11):
    import tomli
if __name__ == "__main__":
    import pytest
assert calendar.isleap(2020)

@agent
async def another_name(intent): ...
"""
    build(source, name="calendar.py")


@pytest.mark.parametrize(
    ("source", "siblings", "error"),
    [
        ("x = 1\ndef f(:\n", {}, r'agent.py is not valid Python:\n  File "agent.py", line 2'),
        ("import a\n" + AGENT, {"a.py": "x = ("}, "a.py is not valid Python"),
        (AGENT + "    import numpy\n", {}, "agent.py:3: the module numpy is not available. An"),
        ("import a\n" + AGENT, {"a.py": "\nimport parl"}, "a.py:2: the module parl is not"),
        ("import a.b\n" + AGENT, {"a/__init__.py": ""}, "the module a.b is not available"),
        ("import bz2\n" + AGENT, {}, r"bz2 is not available \(it needs _bz2\)"),
        ("from . import a\n" + AGENT, {"a.py": ""}, "agent.py:1: this relative import"),
        ("import random\n" + AGENT, {"random.py": ""}, "random.py would hide the module random"),
        ("1 / 0\n" + AGENT, {}, r"(?s)line 1, in <module>\n    1 / 0.*ZeroDivisionError"),
        ("import os\nos.abort()", {}, "its top-level code crashed the interpreter"),
        ("import parl_agent\nparl_agent.tenant()", {}, "only while PARL runs the agent"),
        (b"# \xff\n", {}, "save it as UTF-8"),
        ("", {}, "there is no agent: define `async def handle_intent"),
        ("def handle_intent(intent): ...", {}, "must be an `async def`"),
        ("async def handle_intent(): ...", {}, "must take one argument"),
        ("from parl_agent import *\n@tool\nasync def t(): ...", {}, "must be a plain `def`"),
        (
            "from parl_agent import *\n@tool\ndef a(): ...\n@agent\nasync def b(i): ...",
            {},
            "a and b are each marked",
        ),
    ],
)
def test_a_mistake_is_named(build, tmp_path, source, siblings, error):
    with pytest.raises(ConfigError, match=error):
        build(source, siblings)
    assert not (tmp_path / "out.wasm").exists()


def test_top_level_code_that_never_ends_is_stopped(build, monkeypatch):
    monkeypatch.setattr(sandbox, "IMPORT_SECONDS", 0.5)
    with pytest.raises(ConfigError, match=r"ran for more than 0\.5 s"):
        build("while True: pass")


def test_the_runtime_is_built_once():
    first, said = python.runtime(print), []
    assert python.runtime(said.append) == first and said == []


def test_a_toolchain_that_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(generic, "COMPONENTIZE_PY", "0.0.0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(ParlError, match=r"needs componentize-py==0\.0\.0; install PARL"):
        python.runtime(print)
