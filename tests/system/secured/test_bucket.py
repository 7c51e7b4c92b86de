"""Large records on a real S3-compatible server."""

import asyncio
import os
import re

import pytest
from obstore.store import S3Store
from redis import Redis

import parl
from parl.stack.ports import HOST
from parl.stack.server import Server
from parl_infra.programs.child import Child
from parl_schemas.values import digest
from scripts.install_tools import MINIO
from tests.harness.hosts import KafkaHost
from tests.harness.waiting import reaches, until
from tests.system.secured.support import doctor

KEYS = {"AWS_ACCESS_KEY_ID": "parl-key", "AWS_SECRET_ACCESS_KEY": "parl-secret"}
SIZE = 2_000_000


class Minio(Server):
    def _spawn(self):
        (self.directory / "data" / "blobs").mkdir(parents=True, exist_ok=True)
        env = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS.values(), strict=True))
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self.directory)}
        command = [str(MINIO.require()), "server", "data", "--address", f"{HOST}:{self.port}"]
        options = {"log": self.log, "cwd": self.directory, "ready": re.compile("API: ")}
        return Child(self.name, command, env=env, **options)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio("MinIO", tmp_path_factory.mktemp("minio"), None) as server:
        yield server


@pytest.fixture
def bucket(minio, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in KEYS.items():  # With no keys, the library would ask the cloud for some.
        monkeypatch.setenv(name, value)
    return {"blob_url": "s3://blobs/fleet", "blob_endpoint": f"http://{HOST}:{minio.port}"}


async def test_large_values_go_to_the_bucket_and_wait_out_its_outage(
    fleet, minio, bucket, app, caplog
):
    app.add(lambda size: "x" * size, name="big", idempotent=True)
    app.add(lambda text: len(text), name="size", idempotent=True)
    app.add(lambda: None, name="ask", idempotent=True, approval=True)
    await fleet.serve("orchestrator", **bucket)  # The others learn of it from the catalog.
    async with KafkaHost(fleet).serve(app) as client:
        outcome = await client.run(plan=f"1. big({SIZE})\n2. size($1)\n3. finish([$1, $2])")
        assert outcome.answer == ["x" * SIZE, SIZE]
        assert (await client.run(plan=f'1. size("{"y" * 600_000}")')).answer == 600_000

        run = await client.submit(plan=f"1. ask()\n2. big({SIZE + 1}) after $1\n3. size($2)")
        await reaches(run, 1, "WAITING")
        minio.kill()
        await run.approve(1)
        await until(lambda: "the bucket s3://blobs/fleet" in caplog.text)
        await asyncio.to_thread(minio.start)
        assert (await run.result()).answer == SIZE + 1

    endpoint = {"endpoint": bucket["blob_endpoint"], "client_options": {"allow_http": True}}
    store = S3Store("blobs", **endpoint)
    paths = [found["path"] for found in store.list("fleet/v1/tenant-default").collect()]
    assert len(paths) >= 6
    with Redis.from_url(fleet.settings["redis"]) as redis:
        assert not redis.keys(f"{fleet.topics.prefix}:*:blob:*")
    async with fleet.connect() as client:
        await client.forget(request_id=run.request_id)
        left = [found["path"] for found in store.list("fleet/v1/tenant-default").collect()]
        assert {path.split("/")[3] for path in {*paths} - {*left}} == {digest(run.request_id)}
        assert not any(digest(run.request_id) in path for path in left)
        store.delete(left)
        lost = await (await client.get(outcome.request_id)).result()
        assert lost.status == "SUCCESS" and "was lost" in lost.notes[0]
    assert "ok blobs s3://blobs/fleet" in await doctor(**fleet.settings)


async def test_a_wrong_bucket_or_key_is_named(fleet, bucket, monkeypatch):
    with pytest.raises(parl.ParlError, match=r"can't use the bucket s3://none .*NoSuchBucket"):
        await fleet.serve("orchestrator", **bucket | {"blob_url": "s3://none"})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "(SignatureDoesNotMatch)" in await doctor(**fleet.settings, **bucket)
