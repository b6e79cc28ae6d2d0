"""What changes as a network learns, and the step that changes it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.optim import Schedule, make_optimiser
from asc_dist.errors import UserError
from asc_dist.system.imports import users_own
from asc_dist.system.tensor_file import Tensors, prefixed, under


def loss_of(smoothing: float, multi_label: bool, logits: Tensor, targets: Tensor) -> Tensor:
    if multi_label:
        return F.binary_cross_entropy_with_logits(logits.float(), targets * (1 - smoothing) + smoothing / 2)
    return F.cross_entropy(logits.float(), targets, label_smoothing=smoothing)


def users_loss(reference: str, torch_device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of logits and targets, both (batch, classes) float32, or a class whose instances are one."""
    function = users_own(reference)
    if isinstance(function, type):
        function = function()
    if isinstance(function, nn.Module):
        if list(function.parameters()):
            raise UserError(f"The loss {reference} has parameters, which would not learn. Move them to the network.")
        function.to(torch_device)

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        try:
            value = function(logits.float(), targets)
        except RuntimeError as error:
            error.add_note("A loss gets logits and target probabilities, both (batch, classes), and no class numbers.")
            raise
        if not isinstance(value, Tensor) or not value.requires_grad:
            raise UserError(f"The loss {reference} must return a tensor that depends on the logits.")
        return value.mean()

    return loss


class Learner:
    def __init__(
        self, network: nn.Module, schedule: Schedule, acceleration: Acceleration, *, multi_label: bool = False
    ) -> None:
        self.network, self.schedule, self.acceleration = network.train(), schedule, acceleration
        self.forward = network  # or its compiled and distributed form
        self.loss: Callable[[Tensor, Tensor], Tensor] = partial(loss_of, schedule.settings.label_smoothing, multi_label)
        if schedule.settings.loss:
            self.loss = users_loss(schedule.settings.loss, acceleration.torch_device)
        self.optimiser = make_optimiser(network, schedule.settings, capturable=acceleration.whole_step_graph)
        self.step = 0
        self._live = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
        self.average = {name: t.clone() for name, t in self._live.items()} if schedule.settings.average else {}

    def learn(self, *batch: Tensor) -> Tensor:
        """Take one step on inputs, targets and any tagger embeddings. Returns its loss, which stays on the device."""
        loss = self.update(batch, *self.rates())
        self.step += 1
        return loss

    def rates(self) -> tuple[float, float]:
        """Of the next step: the learning rate, and the share of the weight average that it replaces."""
        # A plain mean until the run is as long as the average's memory, so the first weights leave no trace.
        memory = min(self.step + 1, max(1, self.schedule.settings.average * self.schedule.steps))
        return self.schedule.learning_rate(self.step), 1 / memory

    def update(self, batch: Sequence[Tensor], learning_rate: float | Tensor, average_rate: float | Tensor) -> Tensor:
        """The step's work on the torch device. With the rates as tensors, it can be captured and replayed."""
        count, losses = self.schedule.settings.accumulate, []
        for number, (crops, targets, *tagger_embedding) in enumerate(zip(*(each.chunk(count) for each in batch)), 1):
            # Processes exchange their gradients only after the last part.
            with getattr(self.forward, "no_sync", nullcontext)() if number < count else nullcontext():
                with self.acceleration.autocast():
                    logits = self.forward(crops, *tagger_embedding)
                loss = self.loss(logits, targets)
                (loss / count if count > 1 else loss).backward()
            losses.append(loss.detach())
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate if group["share"] == 1 else learning_rate * group["share"]
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self.average:
            changes = torch._foreach_sub(list(self._live.values()), list(self.average.values()))
            torch._foreach_mul_(changes, average_rate)
            torch._foreach_add_(list(self.average.values()), changes)
        return torch.stack(losses).mean() if count > 1 else losses[0]

    def weights(self) -> Tensors:
        """The model as it would be kept now."""
        return self.network.state_dict() | self.average

    def state(self) -> Tensors:
        state = prefixed("network", self.network.state_dict()) | prefixed("average", self.average)
        for name, parameter in self.network.named_parameters():
            state |= prefixed(f"optimiser.{name}", self.optimiser.state.get(parameter, {}))
        return state

    def restore(self, state: Tensors, step: int) -> None:
        self.step = step
        self.network.load_state_dict(under("network", state))
        for name, tensor in under("average", state).items():
            self.average[name].copy_(tensor)
        for name, parameter in self.network.named_parameters():
            for key, saved in under(f"optimiser.{name}", state).items():
                # A fused optimiser pairs values by their place in memory, so the layout must be the parameter's.
                restored = saved.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(saved)
                self.optimiser.state[parameter][key] = restored
