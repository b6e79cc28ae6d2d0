"""What a copy holds, and what about it could mislead."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median

from rich import box
from rich.table import Table

from asc_dist.data.clip import Clip
from asc_dist.data.copy import Copy
from asc_dist.data.corrections import FLATTERY
from asc_dist.data.giveaways import giveaways
from asc_dist.data.sources.entries import grouped, itemise
from asc_dist.errors import UserError, listing
from asc_dist.runs.folder import RUNS, Run
from asc_dist.system.console import duration, out

MOST_ROWS = 100
IMBALANCE_WORTH_NOTING = 3


def show(copy: Copy) -> None:
    for line in overview(copy):
        out.print(line, soft_wrap=True)
    if copy.classes:
        out.print(_classes(copy))
    for note in notes(copy):
        out.print(f"Note: {note}", soft_wrap=True)


def after_corrections(folder: Path, table: Path) -> None:
    """A finished run keeps the labels that it had, so the next step is a new one. The table may lie in the old one."""
    recipe, name, run = "RECIPE", "corrected", Run(table.parent)
    with suppress(UserError):
        if run.exists and (folds := run.folds()):
            choices = folds[0].choices()
            recipe = choices.base if choices and choices.base and not choices.keys else str(folds[0].recipe_file)
            name = f"{run.path.resolve().name.partition('-corrected')[0]}-corrected"
    parent = Path(os.path.normpath(run.path / "..")) if run.exists else RUNS
    new = next(path for n in count(1) if not (path := parent / (f"{name}{n}" if n > 1 else name)).exists())
    out.print("Next, train on the corrected labels:")
    out.print(f"  {shlex.join(['asc-dist', 'cv', recipe, '--data', str(folder), '--out', str(new)])}", soft_wrap=True)
    out.print(FLATTERY)


def overview(copy: Copy) -> Iterator[str]:
    clips, lengths = copy.clips, [clip.seconds for clip in copy.clips]
    kind = " of synthetic audio" if copy.synthetic else f" of {copy.name}" if copy.name else ""
    yield f"{copy.path}: {len(clips):,} clips{kind}, {duration(sum(lengths))} in all"
    yield f"Durations: {min(lengths):,.2f} s to {max(lengths):,.2f} s, median {median(lengths):,.2f} s"
    if segments := [clip.recording for clip in clips if clip.recording]:
        yield f"Segments: {len(segments):,}, of {len(set(segments)):,} recording(s)"
    if any(clip.sample_rate for clip in clips):
        yield f"Sample rates in Hz: {_tally(clip.sample_rate for clip in clips)}"
    if sizes := Counter(label for clip in clips for label in clip.labels).values():
        several = ", several to a clip" if copy.multi_label else ""
        yield f"Classes: {len(sizes):,}{several}; imbalance {max(sizes) / min(sizes):,.1f} (largest / smallest)"
    if copy.has_locations:
        alone = len({clip.location for clip in clips if not clip.has_location})
        yield f"Locations: {len({clip.location for clip in clips}):,}" + f", {alone:,} of them lone files" * bool(alone)
    if any(clip.device for clip in clips):
        yield f"Devices: {_tally(clip.device or 'unknown' for clip in clips)}"
    if any(clip.fold is not None for clip in clips):
        yield f"The table's folds: {_tally(clip.fold for clip in clips)}"
    if any(clip.split for clip in clips):
        sides = Counter(clip.split for clip in clips)
        yield f"Official split: {sides['train']:,} train, {sides['test']:,} test, {sides[None]:,} in neither"


def notes(copy: Copy) -> Iterator[str]:
    clips = copy.clips
    if copy.skipped:
        lines = [f"{name} {reason}" for name, reason in copy.skipped.items()]
        yield f"{len(lines):,} file(s) were left out:{itemise(lines)}"
    if not copy.classes:
        yield (
            "There are no labels, so this copy is only for `predict` and train.unlabelled. To train on it, put each "
            "class's files in a folder, or add a table with the columns file and label. If a table has other names, "
            "use --label-column."
        )
        return
    if not copy.has_locations:
        yield (
            "Neither a column nor the paths give locations, so folds can only be by file. If some clips come from one "
            "recording or place, scores will be too high: name a table's column with --location-column, or "
            "a part of the paths with --location-pattern."
        )
    yield from _shared_locations(clips)
    for cue, names in giveaways(clips).items():
        yield (
            f"The {cue} alone gives away {listing(names)}, so a model may learn that instead of the sound. "
            f"Add recordings in which the {cue} doesn't follow the class."
        )
    if untagged := sum(not clip.labels for clip in clips):
        yield f"{untagged:,} clip(s) have no tag, and count as examples of none. Remove any that are unlabelled."
    whole = (clip for clip in clips if not clip.recording)
    if copies := [group for group in grouped(whole, lambda clip: clip.samples_digest or clip.digest) if len(group) > 1]:
        pairs = (" = ".join(clip.filename for clip in group[:3]) for group in copies)
        yield f"Some files are identical, and a fold never trains on a copy of a test clip: {listing(pairs, 5)}."
        if disputed := [group[0].filename for group in copies if len({clip.labels for clip in group}) > 1]:
            yield f"Identical files have different labels: {listing(disputed, 5)}."
    if not copy.multi_label and (joined := [name for name in copy.classes if "," in name]):
        yield f"{joined[0]!r} is one class. If commas separate several labels, use --tags-column."
    members = _members(copy)
    if len(members) < 2 and not untagged:
        yield "There is one class, and training needs two or more."
    if lonely := [name for name, group in members.items() if len({clip.location for clip in group}) < 2]:
        yield f"A class with one location or file can't be both learnt and tested in a fold: {listing(lonely)}."
    by_size = sorted(members, key=lambda name: len(members[name]))
    if len(members[by_size[-1]]) >= IMBALANCE_WORTH_NOTING * len(members[by_size[0]]):
        figure = "Average precision is the mean over tags" if copy.multi_label else "Accuracy is the mean over classes"
        yield f"The classes are imbalanced, from {by_size[0]} up to {by_size[-1]}. {figure}."


def _shared_locations(clips: list[Clip]) -> Iterator[str]:
    locations = grouped(clips, lambda clip: clip.location)
    for sides, side in (("more than one fold", "fold"), ("both the training and the test list", "split")):
        shared = [group[0] for group in locations if len({getattr(clip, side) for clip in group} - {None}) > 1]
        if names := [clip.location for clip in shared if clip.has_location]:
            yield (
                f"{len(names):,} location(s) are in {sides}: {listing(names, 5)}. "
                "The test sets stay as given, and each fold leaves its test locations out of its training."
            )


def _tally(values: Iterable) -> str:
    return listing((f"{value} ({count:,})" for value, count in sorted(Counter(values).items())), 20)


def _members(copy: Copy) -> dict[str, list[Clip]]:
    members: dict[str, list[Clip]] = {name: [] for name in copy.classes}
    for clip in copy.clips:
        for label in clip.labels:
            members[label].append(clip)
    return members


def _classes(copy: Copy) -> Table:
    more = len(copy.classes) - MOST_ROWS
    table = Table(box=box.SIMPLE_HEAD, caption=f"and {more:,} more" if more > 0 else None)
    table.add_column("class", overflow="fold")
    for title in ("clips", "duration", *["locations"] * copy.has_locations):
        table.add_column(title, justify="right")
    for name, clips in list(_members(copy).items())[:MOST_ROWS]:
        locations = [f"{len({clip.location for clip in clips}):,}"] * copy.has_locations
        table.add_row(name, f"{len(clips):,}", duration(sum(clip.seconds for clip in clips)), *locations)
    return table
