"""Prints predictions as they come."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Literal

import numpy as np
from rich.cells import cell_len

from asc_dist.audio import AudioError
from asc_dist.inference.predictor import Prediction, Predictor
from asc_dist.inference.recordings import Recording
from asc_dist.system.console import out, printable, progress, say
from asc_dist.system.tables import csv_line, header_with_classes

Style = Literal["table", "csv", "json"]
TABLE_TOP = 3
WIDEST_NAME = 60


def predictions(
    predictor: Predictor, found: Sequence[Recording], style: Style, top: int | None, step: float | None
) -> int:
    """Returns how many recordings could not be read. With a `step`, each gets a timeline."""
    results, failed, timed = predictor.stream(found, step), 0, step is not None
    width = min(WIDEST_NAME, max(cell_len(printable(recording.name)) for recording in found))
    say(f"Classifying {len(found):,} file(s) by {predictor.summary}.")
    if style == "csv":
        sys.stdout.write(csv_line(_csv_header(predictor.classes, top, timed)))
    # On a terminal the results are the progress, and a bar would overwrite them.
    with nullcontext(lambda: None) if out.is_terminal else progress("Classifying", len(found)) as advance:
        for result in results:
            if isinstance(result, AudioError):
                say(f"Error: {printable(str(result))}")
                failed += 1
            elif style == "table":
                sys.stdout.writelines(_table_line(each, top or TABLE_TOP, timed, width) for each in _merged(result))
            else:
                sys.stdout.writelines((_json if style == "json" else _csv)(each, top, timed) for each in result)
                if style == "csv" and result[0].trained_on:  # scripts take every column after `label` for a class
                    say(f"{printable(result[0].file)}: the model trained on this audio.")
            sys.stdout.flush()
            advance()
    return failed


def _number(probability: float) -> float:
    """The fewest digits that give the same float32."""
    return float(str(np.float32(probability)))


def _times(prediction: Prediction, timed: bool) -> dict[str, float]:
    return {"start": round(prediction.start, 3), "end": round(prediction.end, 3)} if timed else {}


def _json(prediction: Prediction, top: int | None, timed: bool) -> str:
    shares = {name: _number(p) for name, p in (prediction.top(top) if top else prediction.probabilities.items())}
    line = {"file": prediction.file, **_times(prediction, timed), "label": prediction.label, "probabilities": shares}
    return json.dumps(line | {"trained_on": prediction.trained_on}) + "\n"


def _csv_header(classes: list[str], top: int | None, timed: bool) -> list[str]:
    columns = ["file", *(["start", "end"] if timed else []), "label"]
    if not top:
        return header_with_classes(columns, classes)
    ranks = range(2, min(top, len(classes)) + 1)
    return [*columns, "probability", *(f"{column}_{rank}" for rank in ranks for column in ("label", "probability"))]


def _csv(prediction: Prediction, top: int | None, timed: bool) -> str:
    cells = [prediction.file, *_times(prediction, timed).values()]
    if top:
        return csv_line([*cells, *(cell for name, p in prediction.top(top) for cell in (name, _number(p)))])
    return csv_line([*cells, prediction.label, *map(_number, prediction.probabilities.values())])


def _merged(steps: list[Prediction]) -> Iterator[Prediction]:
    """Neighbouring steps with one label, as one stretch."""
    for _, group in groupby(steps, lambda step: step.label):
        same = list(group)
        rows, lengths = [list(s.probabilities.values()) for s in same], [s.end - s.start for s in same]
        shares = dict(zip(same[0].probabilities, np.average(rows, 0, lengths)))
        yield Prediction(same[0].file, shares, same[0].start, same[-1].end, same[0].trained_on)


def _table_line(prediction: Prediction, top: int, timed: bool, width: int) -> str:
    name_width = min(WIDEST_NAME, max(map(cell_len, prediction.probabilities)))
    cells = [_padded(prediction.file, width), *([f"{_clock(prediction.start)} to {_clock(prediction.end)}"] * timed)]
    cells += [f"{share:6.1%} {_padded(name, name_width)}" for name, share in prediction.top(top)]
    return "  ".join(cells + ["(trained on)"] * prediction.trained_on).rstrip() + "\n"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def _padded(text: str, width: int) -> str:
    return printable(text) + " " * (width - cell_len(printable(text)))
