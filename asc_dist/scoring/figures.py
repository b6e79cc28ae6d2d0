"""How the figures of a metrics.json are worded, wherever they are shown. It imports nothing slow."""

from typing import Any

Metrics = dict[str, Any]
SOFTMAX, SVM = "softmax", "SVM"  # the two outputs of a system
_FORMATS = {"accuracy": ".1%", "lwlrap": ".3f", "log_loss": ".3f"}


def main_metric(multi_label: bool) -> str:
    return "lwlrap" if multi_label else "accuracy"


def value(metrics: Metrics, name: str) -> str:
    return format(metrics[name], _FORMATS[name])


def interval(metrics: Metrics, name: str) -> str:
    return " to ".join(format(end, _FORMATS[name]) for end in metrics[f"{name}_interval"])


def headline(metrics: Metrics, *, with_interval: bool = True) -> str:
    name = main_metric(metrics["multi_label"])
    return f"{name} {value(metrics, name)}" + (f" (95%: {interval(metrics, name)})" if with_interval else "")
