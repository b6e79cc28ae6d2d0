"""Scores a model on labelled data. A clip is scored only by members that never trained on its location or audio."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asc_dist.audio import AudioError
from asc_dist.data.clip import Clip
from asc_dist.data.copy import Copy
from asc_dist.errors import UserError, listing
from asc_dist.inference import recordings
from asc_dist.inference.pipeline import MayVote
from asc_dist.inference.predictor import Predictor, load
from asc_dist.inference.recordings import Recording
from asc_dist.models.pretrained import HubTagger
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import progress

FORMAT = 1


def evaluate(
    model: str | os.PathLike[str], data: str | os.PathLike[str], *, trust_code: bool = False
) -> dict[str, Any]:
    """The figures of a metrics.json, with what was `left_out` of them, and what stays `unchecked`."""
    copy = Copy(Path(data).expanduser())
    if not copy.classes:
        raise UserError(f"{copy.path} has no labels to score against. Use `asc-dist predict` on it.")
    predictor = load(model, trust_code=trust_code)
    known = set(predictor.classes)
    if known.isdisjoint(copy.classes):
        raise UserError(
            f"The model's classes ({listing(predictor.classes)}) and those of {copy.path} ({listing(copy.classes)}) "
            "share no name. Label the data with the model's names, letter case included."
        )
    if copy.multi_label and not predictor.multi_label:
        raise UserError(f"{copy.path} gives a clip several labels, and this model gives it one. Use `predict`.")

    voters = [sum(not member.trained_on(clip) for member in predictor.members) for clip in copy.clips]
    left_out, kept, unknown = Counter(trained_on=0, unknown_class=0, unlabelled=0), [], set[str]()
    for index, clip in enumerate(copy.clips):
        if not clip.labels and not copy.multi_label:  # among tags, it is an example of none
            left_out["unlabelled"] += 1
        elif not voters[index]:
            left_out["trained_on"] += 1
        else:
            unknown |= set(clip.labels) - known
            if clip.labels and known.isdisjoint(clip.labels):
                left_out["unknown_class"] += 1
            else:
                kept.append(index)
    if not kept:
        raise UserError(
            f"No clip of {copy.path} can be scored: every member trained on the location or audio of "
            f"{left_out['trained_on']:,}, and the rest have no class of the model's. Use other recordings. If these "
            "are other places that only share a name with the model's, rename their locations."
        )

    clips = [replace(copy.clips[i], labels=tuple(x for x in copy.clips[i].labels if x in known)) for i in kept]
    found = recordings.in_copy(copy)
    rows = score(predictor, [found[i] for i in kept], lambda i, member: not member.trained_on(clips[i]), clips)
    figures = metrics.summarise(Scores.held_out(predictor.classes, clips, rows, predictor.multi_label))
    scored = len(figures["per_class"])
    return {
        "format": FORMAT,
        **figures,
        "kernels": sorted({kernel for member in predictor.members for kernel in member.svms}),
        "unchecked": list(_unchecked(predictor, clips)),
        "members": len(predictor.members),
        "voters": [min(voters[i] for i in kept), max(voters[i] for i in kept)],
        "left_out": dict(left_out),
        "unknown_classes": sorted(unknown),
        "accuracy_with_unknown_classes": figures["accuracy"] * scored / max(1, scored + len(unknown)),
        "synthetic": copy.synthetic,
    }


def _unchecked(predictor: Predictor, clips: Sequence[Clip]) -> Iterator[str]:
    """The ways in which training audio could be among the clips unnoticed."""
    classifiers = [member.classifier for member in predictor.members]
    if lacking := sum(not clip.has_location for clip in clips):
        yield f"whether {lacking:,} clip(s) without a location are from recordings that the model trained on."
    if any(classifier.by_file for classifier in classifiers):
        yield "whether the model trained on other parts of these recordings: its data had no locations."
    if any(classifier.by_file is None for classifier in classifiers):
        yield "whether the model trained on this audio in other files: it is from 0.1.0, and knows only their bytes."
    for name in sorted({each.tagger.name for each in classifiers if isinstance(each.tagger, HubTagger)}):
        yield f"what the tagger {name} was trained on."
    for name in sorted({each.model.backbone for each in classifiers if each.model.backbone}):
        yield f"what the backbone {name} was pretrained on."
    yield "training audio that was cut, resampled or compressed, and is filed under another location."


def score(
    predictor: Predictor, found: Sequence[Recording], may_vote: MayVote = lambda *_: True, clips: Sequence[Clip] = ()
) -> np.ndarray:
    """(recordings, classes). A figure or a submission needs them all, so an unreadable one is an error.

    For a figure, `clips` keep the calibration from having seen their labels.
    """
    rows = np.empty((len(found), len(predictor.classes)), np.float32)
    with progress("Scoring", len(found)) as advance:
        for index, votes in enumerate(predictor.pipeline.votes(found, may_vote)):
            if isinstance(votes, AudioError):
                raise votes
            rows[index] = votes.whole(predictor.classes, clips[index] if clips else None)
            advance()
    return rows
