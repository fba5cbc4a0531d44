"""Gives contexts' metrics to prometheus_client."""

from collections.abc import Iterable, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families

from yonder import Context, Error


class Collector:
    """As in `prometheus_client.REGISTRY.register(Collector(context))`.

    A registry takes only one. For several contexts, give a mapping, which may change later. Its
    keys become the label `context`. A context that has been closed is left out.
    """

    def __init__(self, contexts: Context | Mapping[str, Context]) -> None:
        self._contexts = contexts

    def collect(self) -> Iterable[Metric]:
        if isinstance(self._contexts, Context):
            return _metrics_of(self._contexts)
        merged: dict[str, Metric] = {}
        for name, context in dict(self._contexts).items():
            for metric in _metrics_of(context):
                for sample in metric.samples:
                    sample.labels["context"] = name
                if merged.setdefault(metric.name, metric) is not metric:
                    merged[metric.name].samples += metric.samples
        return list(merged.values())


def _metrics_of(context: Context) -> list[Metric]:
    try:
        return list(text_string_to_metric_families(context.metrics()))
    except Error as error:
        if error.code != "context_closed":
            raise
        return []
