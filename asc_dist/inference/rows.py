"""A prediction as a line of JSON or CSV."""

import json

import numpy as np

from asc_dist.inference.predictor import Prediction
from asc_dist.system.tables import csv_line, header_with_classes


def number(probability: float) -> float:
    """The fewest digits that give the same float32."""
    return float(str(np.float32(probability)))


def times(prediction: Prediction, timed: bool = True) -> dict[str, float]:
    return {"start": round(prediction.start, 3), "end": round(prediction.end, 3)} if timed else {}


def iso_time(prediction: Prediction) -> str:
    time = prediction.time
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds") if time else ""


def json_line(prediction: Prediction, top: int | None, timed: bool) -> str:
    shares = {name: number(p) for name, p in (prediction.top(top) if top else prediction.probabilities.items())}
    line: dict[str, object] = {"file": prediction.file, **times(prediction, timed)}
    line |= {"time": iso_time(prediction)} if timed and prediction.time else {}
    line |= {"label": prediction.label, "probabilities": shares}
    line |= {} if prediction.tags is None else {"tags": prediction.tags}
    return json.dumps(line | {"trained_on": prediction.trained_on, "unknown": prediction.unknown}) + "\n"


def csv_header(classes: list[str], top: int | None, timed: bool) -> str:
    columns = ["file", *(["start", "end"] if timed else []), "label"]
    if not top:
        return csv_line(header_with_classes(columns, classes))
    ranks = range(2, min(top, len(classes)) + 1)
    return csv_line(
        [*columns, "probability", *(f"{name}_{rank}" for rank in ranks for name in ("label", "probability"))]
    )


def csv_row(prediction: Prediction, top: int | None, timed: bool) -> str:
    cells = [prediction.file, *times(prediction, timed).values()]
    if top:
        return csv_line([*cells, *(cell for name, p in prediction.top(top) for cell in (name, number(p)))])
    return csv_line([*cells, prediction.label, *map(number, prediction.probabilities.values())])
