"""The commands that use a trained model."""

import gc
import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from asc_dist.errors import UserError
from asc_dist.system.console import out as stdout
from asc_dist.system.console import say

Model = Annotated[Path, Argument(metavar="MODEL", help="A fold, run or ensemble folder, or a model.safetensors.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the module:Class that the model names, which runs its code.")
]


@contextmanager
def _starting() -> Iterator[None]:
    """Modules and models stay to the end, and searching them for garbage takes a tenth of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def predict(
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", help="A fold, run or ensemble, a model.safetensors, an ONNX file, or hf://OWNER/NAME."
        ),
    ],
    audio: Annotated[
        list[Path], Argument(metavar="AUDIO...", help="Files, folders, data copies, or - for a pipe.", readable=False)
    ],
    as_json: Annotated[
        bool, Option("--json", help="JSON Lines: file, label, probabilities, trained_on, unknown.")
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="CSV: file, label, and a column for each class.")] = False,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Only the K likeliest classes.", show_default="3 in the table")
    ] = None,
    min_confidence: Annotated[
        float | None,
        Option(metavar="P", help="Below this probability, the answer is unknown.", show_default="the model's own"),
    ] = None,
    timeline: Annotated[bool, Option("--timeline", help="Classify each recording step by step.")] = False,
    step: Annotated[
        float | None, Option(metavar="SECONDS", help="The timeline's step. Implies --timeline.", show_default="10")
    ] = None,
    to: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save Audacity labels, Raven tables, a CSV file and a page. Implies --timeline."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Classify recordings."""
    if as_json and as_csv:
        raise UserError("--json and --csv are two formats. Choose one.")
    with _starting():
        from asc_dist.cli.show import predictions as printing
        from asc_dist.inference import recordings
        from asc_dist.inference.predictor import load
        from asc_dist.inference.steps import STEP

        predictor, found = load(model, trust_code=trust_code, min_confidence=min_confidence), recordings.find(audio)
    style: printing.Style = "json" if as_json else "csv" if as_csv else "table"
    step = STEP if (timeline or to) and step is None else step
    with ExitStack() as stack:
        updates = predictor.stream(found, step)
        if to:
            from asc_dist.workflows.timeline import TimelineFolder

            updates = stack.enter_context(closing(TimelineFolder(to.expanduser(), found).saving(predictor, updates)))
        failed = printing.predictions(predictor, found, updates, style, top, step is not None)
    if failed:
        say(f"{failed:,} of {len(found):,} file(s) could not be read.")
        raise Exit(1)


def evaluate(
    model: Model,
    data: Annotated[Path, Option(metavar="DIR", help="A labelled data copy, from `asc-dist prepare`.")],
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Score a model on labelled data. No member scores a location that it trained on."""
    from asc_dist.cli.show.scores import show_evaluation
    from asc_dist.inference.evaluate import evaluate

    figures = evaluate(model, data, trust_code=trust_code)
    if as_json:
        stdout.file.write(json.dumps(figures, indent=2) + "\n")
    else:
        show_evaluation(figures)


def submission(
    ensemble: Annotated[Path, Argument(metavar="ENSEMBLE", help="An ensemble folder, or a gathered run.")],
    data: Annotated[Path, Option(metavar="DIR", help="The data copy of the evaluation set.")],
    label: Annotated[str, Option(metavar="NAME", help="Lastname_Institute_task1a_N, with N from 1 to 4.")],
    authors: Annotated[
        list[str] | None,
        Option("--author", metavar="TEXT", help="'Last, First, email, institute'. Repeatable; the first corresponds."),
    ] = None,
    name: Annotated[str | None, Option(help="The system's name.", show_default="the ensemble's")] = None,
    abbreviation: Annotated[str | None, Option(help="At most 10 characters.", show_default="from the name")] = None,
    source_code: Annotated[str | None, Option(metavar="URL", help="Where your code is published.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the two files.")] = Path(),
    trust_code: TrustCode = False,
) -> None:
    """Write the output and meta files of DCASE2020 task 1A."""
    from asc_dist.inference.challenge import SubmissionInfo, write

    info = SubmissionInfo(label, authors or (), name, abbreviation, source_code)
    for path in write(ensemble, data, info, out, trust_code=trust_code):
        stdout.print(str(path), soft_wrap=True)
