"""What changes as a network learns, and the step that changes it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.optim import Schedule, make_optimiser
from asc_dist.system.tensor_file import Tensors, prefixed, under


class Learner:
    def __init__(
        self, network: nn.Module, schedule: Schedule, acceleration: Acceleration, *, multi_label: bool = False
    ) -> None:
        self.network, self.schedule, self.acceleration, self.multi_label = (
            network.train(),
            schedule,
            acceleration,
            multi_label,
        )
        self.forward = network  # or its compiled and distributed form
        self.optimiser = make_optimiser(network, schedule.settings)
        self.step = 0
        self._live = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
        self.average = {name: t.clone() for name, t in self._live.items()} if schedule.settings.average else {}

    def learn(self, crops: Tensor, targets: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """Take one step and return its loss, which stays on the device."""
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.learning_rate(self.step)
        with self.acceleration.autocast():
            logits = self.forward(crops, *tagger_embedding)
        loss = self._loss(logits.float(), targets)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.step += 1
        if self.average:
            # A plain mean until the run is as long as the average's memory, so the first weights leave no trace.
            memory = min(self.step, max(1, self.schedule.settings.average * self.schedule.steps))
            torch._foreach_lerp_(list(self.average.values()), list(self._live.values()), 1 / memory)
        return loss.detach()

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothing = self.schedule.settings.label_smoothing
        if self.multi_label:
            return F.binary_cross_entropy_with_logits(logits, targets * (1 - smoothing) + smoothing / 2)
        return F.cross_entropy(logits, targets, label_smoothing=smoothing)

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
