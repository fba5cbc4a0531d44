"""Passes the metrics of Yonder's contexts to prometheus_client. docs/metrics.md lists them."""

from collections.abc import Iterable, Mapping

from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families

from yonder import Context, Error


class Collector:
    """Collects the metrics of one context, or of several, for a Prometheus registry.

    Use it as in `prometheus_client.REGISTRY.register(Collector(context))`. A registry takes only
    one Collector, so for several contexts give a mapping from names to contexts. You may change
    that mapping later. Each name becomes the value of the label `context`. A context that has been
    closed is left out.
    """

    def __init__(self, contexts: Context | Mapping[str, Context]) -> None:
        self._contexts = contexts

    def collect(self) -> Iterable[Metric]:
        """Returns the metrics at this moment. The registry calls this for each scrape."""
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
