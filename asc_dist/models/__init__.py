"""The networks, by the names that recipes use."""

from torch import Tensor, nn

from asc_dist.errors import UserError
from asc_dist.models.base import Network
from asc_dist.models.cp_mobile import CPMobile
from asc_dist.models.cp_resnet import CPResNet
from asc_dist.models.lcnn import LCNN
from asc_dist.models.se_resnet import SEResNet
from asc_dist.models.tagger import Tagger
from asc_dist.models.tagging import TaggingNet
from asc_dist.recipe.schema import Model
from asc_dist.system.imports import users_own

NETWORKS = {
    "lcnn": LCNN,
    "se_resnet": SEResNet,
    "tagging": TaggingNet,
    "tagger": Tagger,
    "cp_resnet": CPResNet,
    "cp_mobile": CPMobile,
}


class _Whole(Network):
    """A module that knows nothing of embeddings. Its logits serve as one."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.add_module("head", nn.Identity())

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        return self.module(crops)


def build(settings: Model, classes: int, bands: int, frames: int, tagger_size: int | None = None) -> Network:
    kind = users_own(settings.name) if settings.is_users_own else NETWORKS[settings.name]
    options = settings.options or settings.model_dump(
        include={"attention", "dropout", "width", "regions"}, exclude_none=True
    )
    try:
        network = kind(classes, bands, frames, *([tagger_size] if tagger_size else []), **options)
    except (TypeError, ValueError) as error:
        raise UserError(f"{settings.name}(classes, bands, frames, **{options}) can't be built: {error}.") from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{settings.name} must make a torch.nn.Module, and makes a {type(network).__name__}.")
    return network if isinstance(network, Network) else _Whole(network)
