"""A process waits only a second or two for some answers of Kafka and Redis. Then it takes the safe
course, such as leaving a write in doubt, which a test of the usual course must not meet."""

from parl_infra.redis import store
from parl_infra.workers import worker
from tests.harness.waiting import PATIENCE_S


def be_patient(patch=setattr):
    """A service's `prepare`. For the test's own process, give it `monkeypatch.setattr`."""
    patch(store, "_BEST_EFFORT_S", PATIENCE_S)
    patch(worker, "_CATCH_UP_S", PATIENCE_S)
