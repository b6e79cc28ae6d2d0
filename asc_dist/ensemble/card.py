"""An ensemble's model card, with which its folder can be uploaded to the Hugging Face Hub as it is."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from asc_dist.data.corrections import flattery
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.models import model_file
from asc_dist.runs.folder import MODEL, SCORES, FoldFolder
from asc_dist.scoring.figures import headline, value
from asc_dist.scoring.scores import read_clips
from asc_dist.system.files import write_bytes

CARD, IGNORED = "README.md", ".gitignore"
START, END = b"<!-- asc-dist writes from here -->", b"<!-- to here. Add your own text outside. -->"
METADATA = b"---\npipeline_tag: audio-classification\nlibrary_name: asc-dist\n---\n\n"
PRIVATE = f"# These hold your files' names or audio, and no prediction needs them.\n{SCORES}\n*.csv\n*.html\n.lock\n"


def write_card(folder: Path, folds: Sequence[FoldFolder]) -> None:
    """What a user has written around our part stays."""
    text = (folder / CARD).read_bytes() if (folder / CARD).exists() else METADATA
    before, _, rest = text.partition(START)
    ours = "\n".join(["", *_lines(folder, folds), ""]).encode()
    write_bytes(folder / CARD, before + START + ours + END + (rest.partition(END)[2] or b"\n"))
    if not (folder / IGNORED).exists():
        write_bytes(folder / IGNORED, PRIVATE.encode())


def _lines(folder: Path, folds: Sequence[FoldFolder]) -> Iterator[str]:
    about, figures = ensemble_folder.info(folder), ensemble_folder.metrics(folder)
    headers = [model_file.read(fold.path / MODEL)[1] for fold in {fold.run: fold for fold in folds}.values()]
    clips = list({clip.filename: clip for fold in folds for clip in read_clips(fold.path / SCORES)}.values())
    yield f"# {_text(about['name'])}\n"
    kind, rates = "tagger" if figures["multi_label"] else "classifier", {h.features.sample_rate for h in headers}
    yield f"An audio {kind}, made of {len(folds)} network(s){' with SVMs' * bool(about['kernels'])}."
    yield f"It takes any audio file, and works in mono at up to {max(rates) / 1000:g} kHz.\n"
    yield "```sh\nasc-dist predict hf://OWNER/NAME recording.wav\n```\n\n## Data\n"
    places, devices = (
        {clip.location for clip in clips if clip.has_location},
        {clip.device for clip in clips if clip.device},
    )
    origin = f", from {len(places):,} location(s)" * bool(places) + f", on {len(devices):,} device(s)" * bool(devices)
    yield f"{len(clips):,} clips, {sum(clip.seconds for clip in clips) / 60:,.0f} minutes in all{origin}.\n"
    if about["synthetic"]:
        yield "**The data is synthetic: these scores say nothing about real recordings.**\n"
    yield f"## Scores\n\nOn {figures['clips']:,} clips ({figures['scored_on']}): {headline(figures)}."
    yield f"The calibration error is {value(figures, 'calibration_error')}.\n" if "calibration_error" in figures else ""
    yield from _classes(about["classes"], figures)
    yield "\n## Limits\n"
    yield "- The scores hold for places and recorders like those of the data. Another microphone can cost a lot."
    yield from (f"- {text}" for text in flattery(Path(folds[0].origin()["data"])))
    if about["threshold"] is None:
        yield "- Its probabilities are not calibrated, and it chooses among its classes whatever it hears."
    else:
        least = "every tag's own threshold" if figures["multi_label"] else f"{about['threshold']:.0%}"
        yield f"- Below a probability of {least} it answers `unknown`. That catches much unfamiliar audio, but not all."
    yield from (
        f"- It needs the class {_text(h.model.name)}, and `--trust-code`." for h in headers if h.model.is_users_own
    )
    yield "\n## Licences\n"
    backbones = {h.backbone["name"]: h.backbone["licence"] for h in headers if h.backbone}
    for name, licence in backbones.items():
        name = Path(name).name if Path(name).is_absolute() else name
        yield f"- It holds weights of {_text(name)}, whose licence is {_text(licence or 'not stated')}."
    for teacher in filter(None, dict.fromkeys(fold.recipe().train.teacher for fold in folds)):
        yield f"- It was distilled from {_text(Path(teacher).name)}, whose terms may apply too."
    terms = "DCASE2020's audio is for non-commercial use." if about["data_name"] else "Its publisher must state them."
    yield f"- The terms of the training data may apply to this model. {terms}"


def _classes(classes: list[str], figures: dict[str, Any]) -> Iterator[str]:
    key = "average_precision" if figures["multi_label"] else "accuracy"
    yield f"| class | clips scored | {key.replace('_', ' ')} |\n| --- | --- | --- |"
    for name in classes:
        own = figures["per_class"].get(name)
        yield f"| {_text(name)} | {own['clips'] if own else 0:,} | {value(own, key) if own else ''} |"


def _text(name: str) -> str:
    """A user's name, which must not become Markdown or HTML."""
    return re.sub(r"[\\`*\[\]<>|&#~$!:\x00-\x1f]|\b_|_\b", lambda match: f"&#{ord(match[0])};", name)
