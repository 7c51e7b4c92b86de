"""Reading metrics: from a process, from this one, and from a real Prometheus."""

import asyncio
import re
import shutil
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import aiohttp
from prometheus_client import REGISTRY
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from parl.stack.ports import free_port
from parl.stack.process import Process
from parl_infra.programs.child import Child
from parl_infra.telemetry import exposition
from scripts.install_tools import PROMETHEUS
from tests.harness.fleet import ROOT
from tests.harness.waiting import PATIENCE_S, until

DEPLOY = ROOT / "deploy"


def here(name, **labels):
    exposition.register()
    return REGISTRY.get_sample_value(name, labels)


def status_of(address, path):
    try:
        with urlopen(f"http://{address}{path}", timeout=PATIENCE_S) as reply:
            return reply.status
    except HTTPError as error:
        return error.code


def scrape(address):
    """Its samples, through the library's strict reader of OpenMetrics."""
    wish = {"Accept": "application/openmetrics-text; version=1.0.0"}
    with urlopen(Request(f"http://{address}/metrics", headers=wish), timeout=PATIENCE_S) as reply:
        assert reply.headers.get_content_type() == "application/openmetrics-text"
        families = text_string_to_metric_families(reply.read().decode())
        return [sample for family in families for sample in family.samples]


class Prometheus(Process):
    """On copies of the files in deploy/prometheus, in which only the waits are shorter."""

    def __init__(self, folder):
        super().__init__("Prometheus")
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
        for name, wait, shorter in [
            ("prometheus.yml", r"(scrape_interval): \w+", r"\1: 1s"),
            ("prometheus.yml", r"(evaluation_interval): \w+", r"\1: 100ms"),
            ("alerts.yml", r"\b(for): \w+", r"\1: 100ms"),
        ]:
            (folder / name).write_text(re.sub(wait, shorter, (folder / name).read_text()))

    def _spawn(self):
        command = [str(PROMETHEUS.require()), f"--config.file={self._folder / 'prometheus.yml'}"]
        command += [f"--storage.tsdb.path={self._folder / 'series'}"]
        command += [f"--web.listen-address={self._address}"]
        ready = re.compile("ready to receive web requests")
        return Child(self.name, command, log=self._folder / "prometheus.log", ready=ready)

    async def api(self, path, **parameters):
        await asyncio.sleep(0.05)  # Its callers ask again and again.
        url = f"http://{self._address}/api/v1/{path}"
        async with aiohttp.request("GET", url, params=parameters) as reply:
            assert reply.status == 200, await reply.text()
            return (await reply.json())["data"]

    async def query(self, expression):
        return (await self.api("query", query=expression))["result"]

    async def firing(self, name):
        alerts = (await self.api("alerts"))["alerts"]
        return [a for a in alerts if (a["labels"]["alertname"], a["state"]) == (name, "firing")]

    async def fires(self, name, **labels):
        async def found():
            return [a for a in await self.firing(name) if labels.items() <= a["labels"].items()]

        return (await until(found))[0]
