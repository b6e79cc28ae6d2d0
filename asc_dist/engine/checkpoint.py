"""The checkpoint: one file, replaced atomically. Random numbers and the schedule follow from its step."""

from pathlib import Path

from asc_dist.engine.step import Learner
from asc_dist.engine.validation import Validation
from asc_dist.errors import UserError
from asc_dist.models.backbone import Backbone
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.system import tensor_file
from asc_dist.system.tensor_file import prefixed, under

FORMAT = 1
Tagger = Classifier | HubTagger | Backbone | None  # or a frozen backbone: what is used, and is not in the checkpoint


def save(path: Path, learner: Learner, validation: Validation, tagger: Tagger) -> None:
    state = {name: tensor.cpu() for name, tensor in learner.state().items()}
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise diverged(learner.step)
    about = {
        "step": learner.step,
        "best_loss": validation.best_loss if validation.best_weights else None,
        "epochs_since_best": validation.epochs_since_best,
        "tagger": tagger.digest if tagger else None,
    }
    tensor_file.write(path, state | prefixed("best", validation.best_weights), about, FORMAT)


def restore(path: Path, learner: Learner, validation: Validation, tagger: Tagger) -> None:
    state, about = tensor_file.read(path, FORMAT)
    if not _same_tagger(tagger, about["tagger"]):
        what = "backbone" if isinstance(tagger, Backbone) else "tagger"
        raise UserError(f"The {what} has changed since {path} was saved. Restore it, or choose another --out.")
    try:
        learner.restore(state, about["step"])
    except RuntimeError as error:
        raise UserError(f"{path} doesn't fit the network as it is now. Choose another --out. {error}") from None
    validation.best_weights, validation.epochs_since_best = under("best", state), about["epochs_since_best"]
    if validation.best_weights:
        validation.best_loss = about["best_loss"]


def _same_tagger(tagger: Tagger, digest: str | None) -> bool:
    return tagger.matches(digest or "") if isinstance(tagger, HubTagger) else digest == (tagger and tagger.digest)


def diverged(step: int) -> UserError:
    return UserError(
        f"The loss or the weights are no longer finite at step {step:,}. Any earlier checkpoint is kept. "
        "Start a new run with a lower train.learning_rate, or with train.precision=float32."
    )
