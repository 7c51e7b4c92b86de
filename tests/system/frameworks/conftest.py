import pytest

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
