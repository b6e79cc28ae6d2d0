"""Joins a learner to its batches, in the quickest way that works here."""

from collections.abc import Callable

from torch import Tensor

from asc_dist.engine.batches import Batches, Sampler
from asc_dist.engine.cuda_graph import ReplayedStep
from asc_dist.engine.distributed import Processes
from asc_dist.engine.step import Learner


def stepper(
    learner: Learner, batches: Sampler, processes: Processes | None, kind: object = None
) -> Callable[[], Tensor]:
    """A function that takes the learner's next step and returns its loss. Networks of one `kind` compile once."""
    acceleration, share = learner.acceleration, (processes.rank, processes.count) if processes else (0, 1)
    crops, _, *tagger_embedding = (
        t.chunk(learner.schedule.settings.accumulate)[0] for t in batches.at(learner.step, *share)
    )
    forward = acceleration.accelerate(learner.network, [crops, *tagger_embedding], kind)
    learner.forward = processes.accelerator.prepare_model(forward) if processes else forward
    if not (acceleration.whole_step_graph and isinstance(batches, Batches)):
        return lambda: learner.learn(*batches.at(learner.step, *share))
    if forward is learner.network:
        return ReplayedStep(learner, batches, batches.make)
    learner.loss = acceleration.compiled(learner.loss)
    return ReplayedStep(learner, batches, acceleration.compiled(batches.make))
