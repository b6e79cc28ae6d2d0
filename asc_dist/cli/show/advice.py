"""What a cross-validation's result means, in plain words, and what to run next."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from asc_dist.data.clip import Clip
from asc_dist.data.corrections import flattery
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.errors import listing
from asc_dist.runs.plan import Plan
from asc_dist.scoring.figures import ESTIMATE, VALIDATION_CLIPS, Metrics, failures
from asc_dist.system.console import out, printable

FEW_LOCATIONS = 5  # of a class
LOCATIONS_FOR_UNKNOWN = 30
WIDE_INTERVAL = 0.1


def show_advice(plan: Plan) -> None:
    runs = plan.named
    paths, figures = [str(run.path) for run in runs], ensemble_folder.metrics(runs[0].ensemble)
    steps = {shlex.join(["report", *paths]): "compare them"}
    if len(runs) == 1:
        out.print(printable(" ".join([*_verdict(figures, plan.copy.clips), *flattery(plan.copy.path)])))
        run = shlex.quote(paths[0])
        steps = {f"report {run}": "see and hear its mistakes", f"final {run}": "train one model on all the data"}
        steps = {} if figures["scored_on"] in (ESTIMATE, VALIDATION_CLIPS) else steps
        steps[f"predict {run} FILE"] = "classify a recording"
    out.print("\nNext:")
    for command, purpose in steps.items():
        out.print(printable(f"  {f'asc-dist {command}':<{max(map(len, steps)) + 9}}  # {purpose}"), soft_wrap=True)


def _verdict(figures: Metrics, clips: Sequence[Clip]) -> Iterator[str]:
    if failures(figures):
        yield "This model is not fit for use yet. Check the labels, try the recipe `probe`, or train for longer."
    elif not figures["multi_label"]:
        low, high = (round(100 * end) for end in figures["accuracy_interval"])
        yield f"On new recordings like these, expect it to be right {low} to {high} times in 100."
        if (answered := figures.get("answered")) and answered["share"] < 1:
            yield (
                f"It would call {1 - answered['share']:.0%} of them unknown, and be right on "
                f"{answered['accuracy']:.0%} of the rest."
            )
    if figures["by_file"]:
        yield "The data names no locations, so that is too high if any files share a recording or a place."
        return
    places = Counter(label for label, _ in {(label, clip.location) for clip in clips for label in clip.labels})
    low, high = figures["accuracy_interval"]
    if few := sorted((name for name in places if places[name] < FEW_LOCATIONS), key=lambda name: (places[name], name)):
        yield f"Record at more locations: these classes have fewer than {FEW_LOCATIONS}: {listing(few, 5)}."
    if len({clip.location for clip in clips}) < LOCATIONS_FOR_UNKNOWN:
        yield "With so few locations in all, it may be sure of sounds that it should call unknown."
    elif not few and high - low > WIDE_INTERVAL:
        yield "More locations would make the score more certain. `asc-dist curve` shows whether they would raise it."
    elif not few:
        yield "There are enough locations for a firm score."
