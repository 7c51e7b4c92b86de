import pytest

from tests.guest.python import python_probe
from tests.guest.python.driver import Program


@pytest.fixture(scope="session")
def probe():
    return Program(python_probe())
