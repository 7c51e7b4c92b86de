import pytest

from tests.system.app_agents.shop import shop_on


@pytest.fixture
def shop(app):
    return shop_on(app)
