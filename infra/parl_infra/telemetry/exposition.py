"""Adds this process's metrics to the default registry of Prometheus's library."""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate

from prometheus_client import REGISTRY
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from parl_infra.telemetry import server_errors
from parl_infra.telemetry.metrics import SECONDS, SOURCES, Durations, Family, expose

_BOUNDS = [*(str(float(seconds)) for seconds in SECONDS), "+Inf"]


class _Sources(Collector):
    def collect(self) -> Iterator[Metric]:
        for source in list(SOURCES):
            yield from map(_metric, source())


def _metric(family: Family) -> Metric:
    if family.kind == "histogram":
        histogram = HistogramMetricFamily(family.name, family.help, labels=family.labels)
        for labels, value in family.values.items():
            assert isinstance(value, Durations)
            buckets = list(zip(_BOUNDS, accumulate(value.counts), strict=True))
            histogram.add_metric(labels, buckets, value.total_ms / 1000)
        return histogram
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    metric = kind(family.name, family.help, labels=family.labels)
    for labels, value in family.values.items():
        assert not isinstance(value, Durations)
        metric.add_metric(labels, value)
    return metric


@cache
def register() -> None:
    """Registers the metrics, once. Only a process that serves `/metrics` calls this."""
    expose(server_errors.families)
    REGISTRY.register(_Sources())
