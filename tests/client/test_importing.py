"""A script that runs embedded pays for no library that it has no use for."""

import subprocess
import sys


def test_importing_parl_and_its_command_loads_no_server_or_model_library():
    code = "import sys, parl, parl_cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"faust", "openai", "aiokafka", "redis", "jsonschema", "wasmtime", "fastapi", "uvicorn"}
    assert slow.isdisjoint(loaded)
