"""Made-up series for the alert rules, a value for each minute up to now, and their exporter."""

import json
import time
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

_RISES = {
    "rose by one": [0] * 11 + [1, 1],
    "rose again": [7] * 11 + [8, 8],
    "rose after a restart": [7] * 10 + [0, 1, 1],
    "rose before the first scrape": [1, 1],
}
_LEVELS = {
    "never rose": [0] * 13,
    "rose long ago": [0, 0] + [3] * 11,
    "restarted": [7] * 11 + [0, 0],
    "is new": [0, 0],
}

# For each alert: its metric, the histories that set it off, and those that don't.
CASES = {
    "ParlDagQueueLong": (
        "parl_orchestrator_dag_queue_length",
        {"over": [501]},
        {"at": [500], "empty": [0], "was over": [900, 3]},
    ),
    "ParlToolSlow": (
        "parl_executor_tool_p95_latency_ms",
        {"over": [200.1]},
        {"at": [200], "under": [2], "was over": [900, 3]},
    ),
    "ParlWasmOutOfMemory": ("parl_wasm_instance_oom_count", _RISES, _LEVELS),
    "ParlRedisReadErrors": ("parl_redis_state_read_error_total", _RISES, _LEVELS),
    "ParlRecoveryRateLow": (
        "parl_dag_recovery_rate_percent",
        {"under": [99.49], "none": [0]},
        {"at": [99.5], "all": [100], "was under": [50, 100]},
    ),
}


@asynccontextmanager
async def served(targets):
    """Lists itself in `targets`, and with it a service whose scrapes fail."""
    now, lines = time.time(), []
    for name, loud, quiet in CASES.values():
        for case, values in (loud | quiet).items():
            for minutes, value in enumerate(values, 1 - len(values)):
                lines.append(f'{name}{{case="{case}"}} {value} {now + 60 * minutes:.3f}\n')
    media = "application/openmetrics-text"

    async def metrics(request):
        return web.Response(text="".join(lines) + "# EOF\n", content_type=media)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    async with TestServer(app, host="127.0.0.1") as server:
        labels = [{"service": "made-up"}, {"service": "failing", "__metrics_path__": "/nothing"}]
        groups = [{"targets": [f"127.0.0.1:{server.port}"], "labels": each} for each in labels]
        targets.write_text(json.dumps(groups))
        yield
