"""An upgrade from the release `afc6128`, whose code wrote `killed-v1/` and was then killed."""

from pathlib import Path

import parl
from parl_infra.tasks import now_ms
from tests.harness.waiting import until
from tests.system.formats import killed, samples

FOLDER = Path(__file__).with_name("killed-v1")


async def counted(client):
    """The heatmap's runs of each depth, since the sample was made."""
    began = min(run.created_at for run in await client.runs())
    heatmap = await client.heatmap(minutes=(now_ms() - began) // 30_000 + 60)
    return sorted(cell.depth for cell in heatmap.cells for _ in range(cell.runs))


async def check_lists(client, waiting):
    async def are_whole():
        ended = sorted(run.depth for run in await client.runs(ended=True))
        found = {run.request_id for run in await client.runs(needs_person=True)}
        return found - {"mid-write"} == waiting and await counted(client) == ended

    await until(are_whole)


async def check_runs(client, directory):
    await check_lists(client, {"to-settle", "waiting"})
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
    await check_lists(client, set())  # A run that is settled is not counted again.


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
