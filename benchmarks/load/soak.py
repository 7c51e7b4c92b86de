"""Runs a mixed workload on Kafka and embedded at once, and watches each process's memory."""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.load.kinds import scripted_plan
from benchmarks.load.rig import (
    HOSTS,
    Memory,
    cpu_seconds,
    cpu_since,
    engine,
    one_broker,
    watch_memory,
)
from benchmarks.load.showing import IMAGES, plot, table, verdict
from benchmarks.support import forget_settings
from parl.testing import ScriptedModel

# Outcomes, marks and the ledger are kept on purpose, for a week by default. With these, all of
# that has levelled off after two minutes, and what still grows is a leak.
_KEPT = {"retention_ms": 60_000, "business_timeout_ms": 30_000}
_WARM_UP = 0.4  # Of the whole time.
_FLAT_MB_A_MINUTE = 0.2
_BROKER = "broker"  # It has no target: a JVM grows into the heap that it is allowed.


def soak(seconds: float, rate: float, images: Path) -> None:
    with one_broker() as servers, ScriptedModel(responder=scripted_plan) as model:
        settings: dict[str, Any] = {**_KEPT, **model.settings}
        with (
            engine("Kafka", servers, planner=True, **settings) as (remote, fleet),
            engine("embedded", servers, **settings) as (local, embedded),
        ):
            pids = {**embedded, **fleet, "Redis": servers.redis.pid}
            pids[_BROKER] = servers.brokers[0].pid
            before = cpu_seconds(pids)
            for driver in (remote, local):
                driver.start("mixed", seconds, rate=rate, patience=30)
            memory = watch_memory(pids, [remote, local], min(seconds / 60, 2))
            results = dict(zip(HOSTS, (remote.finish(), local.finish()), strict=True))
            cpu = cpu_since(before, pids)
    for host, result in results.items():
        if result["open"] or result["refused"]:
            sys.exit(f"{host}: {result['open']} runs never ended; {result['refused']} were refused")
        print(f"{host}: {result['offered']:,} runs in {seconds / 60:g} minutes, all as expected.")
    print(
        f"The model is scripted. All processes together took {sum(cpu.values()) / seconds:.0%} of "
        f"a core. {', '.join(f'`{key}` is {value}' for key, value in _KEPT.items())}, so that "
        f"what is kept on purpose levels off. The warm-up is the first {_WARM_UP:.0%}."
    )
    _report(memory, cpu, seconds)
    _draw(memory, seconds, images / "soak.svg")


def _report(memory: Memory, cpu: dict[str, float], seconds: float) -> None:
    rows = []
    for name in memory.megabytes:
        times, sizes = memory.between(name, _WARM_UP * seconds, seconds)
        slope = 60 * statistics.linear_regression(times, sizes).slope
        target = verdict(f"under {_FLAT_MB_A_MINUTE}", slope < _FLAT_MB_A_MINUTE)
        figures = (f"{cpu[name] / seconds:.1%}", f"{sizes[0]:.1f}", f"{sizes[-1]:.1f}")
        rows.append((name, *figures, f"{slope:+.3f}", "" if name == _BROKER else target))
    table(("process", "of a core", "MB after warm-up", "at the end", "MB a minute", "target"), rows)


def _draw(memory: Memory, seconds: float, path: Path) -> None:
    with plot(path, 2, width_ratios=(2, 1)) as (ours, broker):
        minutes = [at / 60 for at in memory.seconds]
        for name, sizes in memory.megabytes.items():
            (broker if name == _BROKER else ours).plot(minutes, sizes, label=name)
        for panel, title in ((ours, "PARL and Redis"), (broker, "The broker's JVM")):
            panel.axvspan(0, _WARM_UP * seconds / 60, color="0.93", label="warm-up")
            panel.set(title=title, xlabel="minutes", ylabel="resident MB", xlim=(0, seconds / 60))
            panel.set_ylim(0, panel.get_ylim()[1] * 1.05)
        ours.figure.legend(*ours.get_legend_handles_labels(), loc="outside lower center", ncols=7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=12, help="runs a second, on each host")
    parser.add_argument("--images", type=Path, default=IMAGES, help="where the plot goes")
    options = parser.parse_args()
    if not (options.minutes >= 0.1 and options.rate >= 1):
        parser.error("--minutes is at least 0.1, and --rate at least 1")
    forget_settings()
    soak(60 * options.minutes, options.rate, options.images)


if __name__ == "__main__":
    main()
