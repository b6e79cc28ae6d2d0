"""Confidence, accuracy and unknown answers on recordings that no member and no calibration has met.

python -m benchmarks.calibration probe --data data/tut2017 --out runs/nested --foreign FOLDER_OF_OTHER_SOUNDS

Each fold in turn is taken out of the data, the rest is cross-validated, and the whole ensemble predicts that fold.
"""

import argparse
from pathlib import Path

import numpy as np

import asc_dist
from asc_dist import audio
from asc_dist.data.copy import Copy
from benchmarks.accuracy import RATE, without_fold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--foreign", type=Path, required=True)
    parser.add_argument("--fold", type=int, nargs="*", help="all by default")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    data, real, foreign, silence = Copy(arguments.data), [], [], []
    for number in arguments.fold or sorted({clip.fold for clip in data.clips}):
        rest = without_fold(data, number, arguments.out / f"without{number}")
        out = arguments.out / f"{Path(arguments.recipe).stem}{number}"
        asc_dist.cross_validate(arguments.recipe, data=rest.path, out=out, overrides=arguments.set)
        model = asc_dist.load(out)
        for index, clip in enumerate(data.clips):
            if clip.fold == number:
                answer = model.predict(audio.read(data.audio(index), RATE), RATE)
                real.append((answer.top(1)[0][1], answer.label == clip.label, answer.unknown))
        foreign += [answer.unknown for answer in model.predict_all(arguments.foreign)]
        silence.append(model.predict(np.zeros(10 * RATE), RATE).unknown)
    confidence, accuracy, unknown = 100 * np.mean(real, 0)
    print(f"{len(real)} clips: confidence {confidence:.1f}, accuracy {accuracy:.1f}, unknown {unknown:.1f}")
    print(f"unknown: foreign {100 * np.mean(foreign):.1f}, silence {100 * np.mean(silence):.0f}")


if __name__ == "__main__":
    main()
