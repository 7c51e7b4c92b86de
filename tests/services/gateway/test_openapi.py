"""Schemathesis, with all of its checks, on the gateway's own document."""

import asyncio
import json
import sys

from tests.harness.waiting import PATIENCE_S
from tests.services.gateway.inloop import SECRET, gateway_on, token

# JSON Schema can't say that bytes are a module.
CONFIG = """
[[operations]]
include-operation-id = "deploy_agent"
checks.positive_data_acceptance.expected-statuses = [200, 404, 409, 422]

[[operations]]
include-path-regex = "request_id"
parameters = { "path.request_id" = "ended" }
"""


async def test_schemathesis_finds_no_fault(engine, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    async with gateway_on(engine, jwt_secret=SECRET) as gateway:
        await gateway.of().run("1. echo([1])\n2. ship() after $1", "ended")
        paths = (await gateway.read("/openapi.json"))["paths"]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"),
            *("--checks=all", "--phases=coverage,fuzzing", "--max-examples=5", "--seed=1"),
            *("--suppress-health-check=all", "--generation-database=none", "--no-color"),
            f"--request-timeout={PATIENCE_S}",
            f"--header=Authorization: Bearer {token()}",
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await process.communicate())[0].decode()
    assert process.returncode == 0, report
    assert f"Tested: {sum(map(len, paths.values()))}" in report, json.dumps(list(paths))
