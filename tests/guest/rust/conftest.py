import pytest

from tests.guest.rust import rust_probe
from tests.guest.rust.driver import Program


@pytest.fixture(scope="session")
def probe():
    return Program(rust_probe())
