"""Where settings come from, and what is said of wrong ones."""

import re
from pathlib import Path

import pytest

from parl import ConfigError
from parl_schemas.settings import PRESETS, Settings, load_settings
from tests.harness.fleet import ROOT

COLUMNS = (None, "interactive", "finance", "ecommerce", "support")
TABLE = {
    "dag_max_depth": (100, 5, 3, 7, 4),
    "wasm_memory_limit_mb": (128, 128, 64, 256, 128),
    "tool_batch_size": (4, 4, 1, 8, 4),
    "snapshot_interval_ms": (100, 100, 50, 200, 100),
    "global_concurrency_limit": (1500, 1500, 800, 2000, 1200),
    "max_exec_time_ms": (500, 500, 500, 500, 500),
    "tool_timeout_ms": (30_000, 2000, 2000, 2000, 2000),
    "deadline_ms": (None, 3000, 3000, 3000, 3000),
    "business_timeout_ms": (600_000, 10_000, 10_000, 10_000, 10_000),
}
MANUAL = ROOT / "docs/reference/settings.md"


@pytest.fixture(autouse=True)
def toml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("parl.toml")


def refusal(**arguments):
    with pytest.raises(ConfigError) as caught:
        load_settings(**arguments)
    return str(caught.value)


def test_each_source_overrides_the_one_before(toml, monkeypatch):
    assert load_settings().dag_max_depth == 100
    monkeypatch.setenv("PARL_PRESET", "finance")
    assert load_settings().dag_max_depth == 3
    toml.write_text("dag_max_depth = 11")
    assert load_settings().dag_max_depth == 11
    monkeypatch.setenv("PARL_DAG_MAX_DEPTH", "12")
    assert load_settings().dag_max_depth == 12
    chosen = load_settings(dag_max_depth=13)
    assert (chosen.dag_max_depth, chosen.tool_batch_size) == (13, 1)


def test_an_empty_variable_or_a_none_argument_is_not_given(toml, monkeypatch):
    toml.write_text('model = "small"')
    monkeypatch.setenv("PARL_MODEL", "")
    assert load_settings(model=None).model == "small"


@pytest.mark.parametrize("preset", COLUMNS)
def test_a_preset_has_its_values(preset):
    settings, column = load_settings(preset=preset), COLUMNS.index(preset)
    assert {key: getattr(settings, key) for key in TABLE} == {
        key: row[column] for key, row in TABLE.items()
    }


def test_a_misspelt_name_is_refused_in_the_spelling_of_its_source(toml, monkeypatch):
    assert refusal(kafak="a:1") == "kafak is not a setting; did you mean kafka?"
    monkeypatch.setenv("PARL_MODLE", "small")
    assert refusal() == "PARL_MODLE is not a setting; did you mean PARL_MODEL?"
    toml.write_text('data-dir = "x"')
    assert refusal() == "parl.toml: data-dir is not a setting; did you mean data_dir?"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("PARL_PARTITIONS", "0", "greater than 0"),
        ("PARL_TOOL_TIMEOUT_MS", "2s", "valid integer"),
        ("PARL_PRESET", "fast", "'interactive', 'finance', 'ecommerce' or 'support'"),
        ("PARL_KAFKA", "localhost", "expected host:port"),
        ("PARL_MODEL_URL", "localhost:8000", "expected a URL"),
        ("PARL_GLOBAL_CONCURRENCY_LIMIT", "many", "expected a whole number above 0, or auto"),
    ],
)
def test_a_wrong_value_is_refused_by_name(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    assert re.match(f"{name}: .*{cause}", refusal())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\nmodel = small", r"parl.toml: .*line 2"),
        (b"deadline_ms = true", "parl.toml: deadline_ms can't be true or false"),
        (
            '\r\nmodel\xa0= "a"'.encode(),
            r"parl.toml: .*line 2 has U\+00A0; type a plain space",
        ),
        ("model = \u201ca\u201d".encode(), "parl.toml: .*line 1 has a curly quote"),
        ('model = "a"'.encode("utf-16"), "parl.toml is not UTF-8 text"),
    ],
)
def test_a_wrong_file_is_refused(toml, data, message):
    toml.write_bytes(data)
    assert re.match(message, refusal())


def test_the_variables_that_kubernetes_adds_for_a_service_are_no_settings(monkeypatch):
    link = {"SERVICE_HOST": "10.0.0.5", "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80"}
    link |= {
        "PORT": "tcp://10.0.0.5:80",
        "PORT_80_TCP": "tcp://10.0.0.5:80",
        "PORT_80_TCP_PORT": "80",
    }
    for name, value in link.items():
        monkeypatch.setenv(f"PARL_GATEWAY_{name}", value)
        monkeypatch.setenv(f"PARL_{name}", value)
    assert load_settings().gateway_port == 8080


def test_a_file_saved_on_windows_is_read(toml):
    toml.write_bytes('model = "café"\r\npartitions = 2\r\n'.encode("utf-8-sig"))
    assert (load_settings().model, load_settings().partitions) == ("café", 2)


def test_a_table_comes_from_the_file_or_as_json_and_knows_its_origin(toml, monkeypatch):
    toml.write_text("[resources]\ngpu = 2\n")
    settings = load_settings()
    assert (settings.resources, settings.where("resources")) == ({"gpu": 2}, "parl.toml: resources")
    monkeypatch.setenv("PARL_RESOURCES", '{"gpu": 3}')
    settings = load_settings()
    assert (settings.resources, settings.where("resources")) == ({"gpu": 3}, "PARL_RESOURCES")
    toml.write_text("[resources]\ngpu = 0\n")
    assert refusal() == "parl.toml: resources.gpu: Input should be greater than 0"


def test_a_secret_is_never_shown():
    urls = {"redis": "redis://:hunter2@127.0.0.1", "model_url": "http://u:hunter2@127.0.0.1/v1"}
    settings = load_settings(model_api_key="hunter2", **urls)
    assert settings.model_api_key.get_secret_value() == "hunter2"
    shown = [repr(settings), str(settings), refusal(model_api_kye="hunter2")]
    # The slash ends the host early, and urllib then quotes the password as a bad port.
    shown += [refusal(**{key: url.replace("@", "/@")}) for key, url in urls.items()]
    assert "hunter2" not in "".join(shown)


def test_the_manual_has_every_setting_with_its_default():
    text = MANUAL.read_text(encoding="utf-8").partition("## Presets")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.MULTILINE))
    assert rows.keys() == Settings.model_fields.keys()
    for name, field in Settings.model_fields.items():
        if field.default is not None and not field.default_factory:
            assert rows[name].strip("`") == str(field.default)


def test_the_manual_has_the_presets():
    text = MANUAL.read_text(encoding="utf-8")
    for key in PRESETS["finance"]:
        assert " | ".join([f"`{key}`", *(str(p[key]) for p in PRESETS.values())]) in text
