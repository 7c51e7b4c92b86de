"""The engine passes the simulator, and the simulator catches faults planted in the engine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.simulator.plants import PLANTS
from tests.system.simulator.run import explain, main, sweep
from tests.system.simulator.simulation import Simulation, runs_an_agent
from tests.system.simulator.world import AGENT_RATES, RATES


def test_500_seeds_pass_and_reach_every_fault():
    totals = sweep(range(500))
    assert not totals.failures, explain(min(totals.failures))
    assert totals.compared > 330
    assert totals.agents_compared > 70
    assert not (RATES | AGENT_RATES).keys() - totals.faults.keys()
    for event in (
        "a batch failed",
        "a call fell back",
        "a call was speculative",
        "a step was shed",
        "a turn was blocked",
        "a write was looked up",
        "a write was settled",
        "an instance was replayed",
        "asked to repair",
        "asked to replan",
        "dormant embedded",
        "dormant on Kafka",
        "restored dormant embedded",
        "restored dormant on Kafka",
    ):
        assert totals.faults[f"({event})"] > 2


def test_a_seed_gives_the_same_trace():
    for seed in range(30):
        assert Simulation(seed).run().trace() == Simulation(seed).run().trace()
    assert Simulation(1).run().trace() != Simulation(2).run().trace()


def test_a_seed_gives_the_same_trace_in_another_process():
    code = (
        "from tests.system.simulator.simulation import Simulation\n"
        "print([Simulation(seed).run().trace() for seed in range(30)])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    assert printed.strip() == str([Simulation(seed).run().trace() for seed in range(30)])


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_fault_is_caught(name, monkeypatch):
    plant = PLANTS[name]
    plant.install(monkeypatch)
    for seed in (seed for seed in range(2000) if runs_an_agent(seed) == plant.needs_an_agent):
        violation = Simulation(seed, plant.common).run().violation
        if violation and violation.checker == plant.checker:
            break
    else:
        pytest.fail(f"no seed failed the checker {plant.checker}")
    monkeypatch.undo()
    assert Simulation(seed, plant.common).run().violation is None


def test_the_command_names_the_seed_that_failed(capsys):
    assert main(["--seeds", "20"]) == 0
    assert main(["--seeds", "200", "--plant", "decision-for-any-arguments"]) == 1
    assert "To repeat it, use --seeds 1 --start" in capsys.readouterr().out
