"""An upgrade from the release `afc6128`, whose code wrote `killed-v1/` and was then killed."""

from pathlib import Path

import parl
from tests.system.formats import killed, samples

FOLDER = Path(__file__).with_name("killed-v1")


async def check_runs(client, directory):
    runs = {name: await client.submit(plan=p, request_id=name) for name, p in killed.PLANS.items()}
    assert (await runs["finished"].result()).answer == "book a"

    mid_write = await runs["mid-write"].result()
    assert mid_write.error_code == "write_in_doubt"
    assert [step.status for step in mid_write.steps.values()] == ["UNDONE", "UNKNOWN"]

    assert (await runs["waiting"].status()).status == "WAITING"
    await runs["waiting"].approve(2)
    assert (await runs["waiting"].result()).answer == "confirm book d"

    assert (await runs["to-settle"].result()).steps[2].status == "UNKNOWN"
    await runs["to-settle"].settle(2, applied=True)
    assert (await (await client.rerun(runs["to-settle"])).result()).status == "SUCCESS"
    # The rerun books again, since the release undid that write. Nothing else is repeated.
    assert sorted(killed.effects(directory)) == ["book b", "confirm book d", "unbook e", "wire c"]


async def test_embedded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.restore_sqlite(FOLDER, tmp_path)
    async with parl.connect(killed.app, data_dir=tmp_path, **killed.LASTING) as client:
        await check_runs(client, tmp_path)


async def test_on_kafka(fleet):
    fleet.settings |= killed.FLEET | {"lease_ms": 500}
    await samples.restore_fleet(FOLDER, fleet.settings)
    await fleet.serve(*killed.SERVICES, app=f"{killed.__name__}:app")
    async with fleet.connect() as client:
        await check_runs(client, fleet.directory)
