"""The distribution, built once for these tests."""

import pytest

from tests.harness.fleet import ROOT
from tests.system.install.user import UV, run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The wheel is made from the sdist, as an installer would make it."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--out-dir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}
