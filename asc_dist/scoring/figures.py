"""How the figures of a metrics.json are worded, wherever they are shown. It imports nothing slow."""

from typing import Any

Metrics = dict[str, Any]
SOFTMAX, SVM = "softmax", "SVM"  # the two outputs of a system
BY_FILE = "folds by file"
# What `scored_on` may say.
OFFICIAL, HELD_OUT, VALIDATION_CLIPS = "official test set", "held-out clips", "validation clips"
ESTIMATE = "held-out clips of its cross-validation"
_FORMATS = {"lwlrap": ".3f", "log_loss": ".3f"}  # the rest are percentages


def main_metric(multi_label: bool) -> str:
    return "lwlrap" if multi_label else "accuracy"


def value(metrics: Metrics, name: str) -> str:
    return format(metrics[name], _FORMATS.get(name, ".1%"))


def interval(metrics: Metrics, name: str) -> str:
    return " to ".join(format(end, _FORMATS.get(name, ".1%")) for end in metrics[f"{name}_interval"])


def output_of(metrics: Metrics) -> str:
    """Which output the figures are of. It is the one that `predict` uses for the same model."""
    return SVM if metrics.get("kernels") else "sigmoid" if metrics["multi_label"] else SOFTMAX


def headline(metrics: Metrics, *, with_interval: bool = True) -> str:
    """The main figure, with all that a reader must know before quoting it."""
    name = main_metric(metrics["multi_label"])
    figure = f"{name} {value(metrics, name)}" + (f" (95%: {interval(metrics, name)})" if with_interval else "")
    kind = {VALIDATION_CLIPS: "validation ", ESTIMATE: "estimated "}.get(metrics.get("scored_on", ""), "")
    parts = [f"{kind}{figure} by {output_of(metrics)}", *[BY_FILE] * metrics.get("by_file", 0), *failures(metrics)]
    if validation := metrics.get("validation"):
        parts.append(f"validation {name} {value(validation, name)}")
    return ", ".join(parts)


def failures(metrics: Metrics) -> list[str]:
    """What went wrong in training, if anything."""
    name, found = main_metric(metrics["multi_label"]), ["training diverged"] * metrics.get("diverged", 0)
    if metrics["multi_label"]:
        # Where tags are ranked well by their frequency alone, each tag's own ranking of the clips still shows skill.
        tags = [own for own in metrics["per_class"].values() if own.get("prevalence", 1) < 1]
        skill = sum((own["average_precision"] - own["prevalence"]) / (1 - own["prevalence"]) for own in tags)
        chance = metrics.get("lwlrap_by_chance", 1) if skill < len(tags) / 2 else 1
    else:
        chance = 1 / len(metrics["per_class"])
    low = metrics.get(f"{name}_interval", [metrics[name]])[0]
    # With few locations even a perfect score has a wide interval, which is no sign of failure.
    if chance < 1 and low <= chance and metrics[name] < (1 + chance) / 2:
        found.append(f"not clearly above chance ({value({name: chance}, name)})")
    return found
