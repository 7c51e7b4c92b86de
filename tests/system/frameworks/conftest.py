from contextlib import AsyncExitStack

import pytest

import parl
from parl.testing import ScriptedModel
from parl_executor import agent_instances


@pytest.fixture
def shop():
    from tests.system.frameworks.support import Shop

    return Shop()


@pytest.fixture
async def model():
    """It follows the script in the prompt, unless the test has given it replies."""
    from tests.system.frameworks.support import follow_script

    def respond(request):
        model.requests.append(request)
        return model.scripts.pop(0) if model.scripts else follow_script(request)

    async with ScriptedModel(responder=respond) as model:
        yield model


@pytest.fixture
def forgetful(monkeypatch):
    """Executors keep no instance, so that every turn and every call needs a replay."""

    def let_go(self, run, instance, reply):
        instance.close()

    monkeypatch.setattr(agent_instances.AgentInstances, "_keep", let_go)


@pytest.fixture
async def serve(app, tmp_path, forgetful):
    """Gives a function that runs the agent. Its `decide` lists what a person does at each wait."""
    from tests.system.frameworks.support import script

    async with AsyncExitStack() as stack:

        async def serve(agent, **keywords):
            app.add_agent(agent, name="a", **keywords)
            client = await stack.enter_async_context(parl.connect(app, data_dir=tmp_path))

            async def run(*rounds, decide=(), **more):
                started = await client.submit(agent="a", intent={"prompt": script(*rounds)}, **more)
                decisions = list(decide)
                async for event in started.events():
                    if event.waits_for:
                        await (started.approve if decisions.pop(0) else started.deny)(event.step)
                assert not decisions
                return await started.result()

            run.client = client
            return run

        yield serve
