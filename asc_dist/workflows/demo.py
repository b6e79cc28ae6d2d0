"""The whole job in small: synthetic scenes, a data copy, four folds, the ensemble and the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asc_dist.data import synth
from asc_dist.data.prepare import prepare
from asc_dist.data.sources.dcase import META
from asc_dist.errors import UserError
from asc_dist.report import report
from asc_dist.system.console import say
from asc_dist.workflows.crossval import cross_validate

NOTICE = "SYNTHETIC.txt"
# The paper's network and augmentation, with a small input and an optimiser that gets somewhere in a few epochs.
SETTINGS = (
    "description=The demo: LCNN + CBAM with a small input and a short schedule",
    f"features.sample_rate={synth.RATE}",
    "features.fft=1024",
    "features.window=1024",
    "features.hop=512",
    "features.bands=36",
    "features.crop_seconds=1.0",
    "features.scale=log",
    "features.normalise=crop",
    "augment.band_mask=4",
    "augment.time_mask=6",
    "model.dropout=0.2",
    "train.epochs=14",
    "train.optimiser=adamw",
    "train.learning_rate=0.002",
    "train.schedule=cosine",
    "train.warmup=0.1",
    "train.compile=false",
)


class Demo(NamedTuple):
    ensemble: Path
    report: Path
    test_clip: Path


def demo(out: Path | str = "demo", *, locations: tuple[int, int] = (9, 4), overrides: Sequence[str] = ()) -> Demo:
    """Run or continue the demo. `locations` is each scene's training and test locations."""
    out = Path(out).expanduser()
    _claim(out)
    scenes = out / "scenes"
    say(f"1/4 Synthesising ten scenes in {scenes}. The data is synthetic, and nothing is downloaded.")
    if not (scenes / META).is_file():
        synth.synthesise(scenes, *locations)
    say("2/4 Making the data copy.")
    copy = prepare(scenes, out / "data", synthetic=True)
    say(f"{copy.path}: {len(copy.clips):,} clips of synthetic audio, in {len(copy.classes)} classes.")
    say("3/4 Training four folds and gathering their ensemble. If you stop it, the same command continues.")
    (run,) = cross_validate("lcnn", data=copy.path, out=out / "runs" / "lcnn", overrides=[*SETTINGS, *overrides])
    say("4/4 Writing the report.")
    page = report([run.path], out / "report.html")
    return Demo(run.ensemble, page, next(scenes / clip.filename for clip in copy.clips if clip.split == "test"))


def _claim(out: Path) -> None:
    """Never mix synthetic audio into a user's folders, nor take what is in them for synthetic."""
    others = out.is_file() or any(not path.name.startswith(".") for path in out.glob("*"))
    if others and not (out / NOTICE).is_file():
        raise UserError(f"{out} holds something other than the demo. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / NOTICE).write_text("`asc-dist demo` made this folder. Its audio is synthetic, and it is safe to delete.\n")
