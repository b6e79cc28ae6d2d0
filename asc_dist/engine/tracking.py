"""TensorBoard, Weights & Biases and MLflow, through Accelerate's trackers."""

from collections.abc import Iterator
from contextlib import contextmanager

from accelerate import Accelerator

from asc_dist.errors import UserError, listing
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FoldFolder


@contextmanager
def tracking(accelerator: Accelerator, fold: FoldFolder, recipe: Recipe) -> Iterator[None]:
    if not recipe.train.trackers or not accelerator.is_main_process:  # W&B would start a run in every process
        yield
        return
    run, name = fold.run.info()["name"], f"{fold.run.path.name}/{fold.path.name}"
    options = {
        # After a crash, the steps since the checkpoint are taken again and replace what was drawn of them.
        "tensorboard": {"purge_step": max((line["step"] for line in fold.log()), default=0) + 1},
        "wandb": {"name": name, "group": run, "dir": fold.path},
        "mlflow": {"run_name": name},
    }
    try:
        accelerator.init_trackers("asc-dist", {k: str(v) for k, v in recipe.training_settings().items()}, options)
    except Exception as error:  # each service has errors of its own
        raise UserError(
            f"A tracker ({listing(recipe.train.trackers)}) can't start: {str(error).rstrip('.')}. "
            "Set it up, or continue without it: --set 'train.trackers=[]'"
        ) from error
    try:
        yield
    finally:
        for tracker in accelerator.trackers:  # `end_training` would also shut the process group down
            tracker.finish()
