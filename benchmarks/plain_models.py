"""Textbook statements of the five networks: the reference for the tests and the baseline for the benchmarks.

Each takes the arguments of its counterpart in `asc_dist.models` and creates its parameters in the same order, so
one seed gives both the same weights. Input is (batch, 1, bands, frames); output is (batch, classes).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MFM(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), 2, x.shape[1] // 2, *x.shape[2:]).max(1)[0]


class SE(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down = nn.Linear(channels, channels // 16, bias=False)
        self.up = nn.Linear(channels // 16, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weights = torch.sigmoid(self.up(F.relu(self.down(x.mean(dim=(2, 3))))))
        return x * weights.view(len(x), -1, 1, 1)


class CBAM(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down = nn.Linear(channels, channels // 16)
        self.up = nn.Linear(channels // 16, channels)
        self.conv = nn.Conv2d(2, 1, kernel_size=7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1)

    def forward(self, x: Tensor) -> Tensor:
        average, peak = (self.up(F.relu(self.down(pooled))) for pooled in (x.mean(dim=(2, 3)), x.amax(dim=(2, 3))))
        x = x * torch.sigmoid(average + peak).view(len(x), -1, 1, 1)
        summary = torch.cat((x.amax(dim=1, keepdim=True), x.mean(dim=1, keepdim=True)), dim=1)
        return x * torch.sigmoid(self.norm(self.conv(summary)))


class LCNN(nn.Sequential):
    def __init__(self, classes: int, bands: int, frames: int, attention: str = "cbam", dropout: float = 0.5) -> None:
        layers = [nn.Conv2d(1, 64, kernel_size=(7, 3), padding=(1, 7)), MFM(), nn.MaxPool2d(2, ceil_mode=True)]
        for before, after, ending in ((32, 48, "pool norm"), (48, 64, "pool"), (64, 32, "norm"), (32, 32, "pool")):
            layers += [nn.Conv2d(before, before * 2, kernel_size=1), MFM(), nn.BatchNorm2d(before)]
            layers += [nn.Conv2d(before, after * 2, kernel_size=3, padding=1), MFM()]
            if attention in ("se", "both"):
                layers.append(SE(after))
            if attention in ("cbam", "both"):
                layers.append(CBAM(after))
            if "pool" in ending:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            if "norm" in ending:
                layers.append(nn.BatchNorm2d(after))
        rows, columns = bands - 4, frames + 12
        for _ in range(4):
            rows, columns = (rows + 1) // 2, (columns + 1) // 2
        layers += [nn.Flatten(), nn.Dropout(dropout), nn.Linear(32 * rows * columns, 160), MFM()]
        super().__init__(*layers, nn.Linear(80, classes))


class BasicBlock(nn.Module):
    def __init__(self, before: int, after: int, stride: int | tuple[int, int], act: nn.Module, se: bool) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, kernel_size=3, stride=stride, padding=1, bias=False),
            nn.BatchNorm2d(after),
            act,
            nn.Conv2d(after, after, kernel_size=3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            SE(after) if se else nn.Identity(),
        )
        self.skip = nn.Sequential()
        if before != after:
            self.skip.extend([nn.Conv2d(before, after, 1, stride=stride, bias=False), nn.BatchNorm2d(after)])
        self.act = act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.branch(x) + self.skip(x))


def stage(
    count: int, before: int, after: int, stride: int | tuple[int, int], act: nn.Module, se: bool
) -> nn.Sequential:
    first = BasicBlock(before, after, stride, act, se)
    return nn.Sequential(first, *(BasicBlock(after, after, 1, act, se) for _ in range(count - 1)))


class SEResNet(nn.Module):
    def __init__(self, classes: int, bands: int, frames: int) -> None:
        super().__init__()
        act = nn.LeakyReLU()
        self.body = nn.Sequential(
            nn.Conv2d(1, 16, kernel_size=3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            act,
            stage(3, 16, 16, 1, act, se=True),
            stage(4, 16, 32, (3, 6), act, se=True),
            stage(6, 32, 64, (5, 5), act, se=True),
        )
        self.classifier = nn.Sequential(nn.Linear(64, 64), act, nn.Linear(64, classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.body(x).mean(dim=(2, 3)))


class TaggingNet(nn.Module):
    def __init__(self, classes: int, bands: int, frames: int, tagger_size: int) -> None:
        super().__init__()
        self.resnet = SEResNet(classes, bands, frames)
        self.project = nn.Sequential(nn.Linear(tagger_size, 192), nn.LeakyReLU())
        self.position = nn.Linear(192, ((bands + 14) // 15) * ((frames + 29) // 30))
        self.channel = nn.Linear(192, 64)

    def forward(self, x: Tensor, tagger_embedding: Tensor) -> Tensor:
        x, tags = self.resnet.body(x), self.project(tagger_embedding)
        by_position = x * torch.sigmoid(self.position(tags)).view(len(x), 1, *x.shape[2:])
        by_channel = x * torch.sigmoid(self.channel(tags)).view(len(x), 64, 1, 1)
        return self.resnet.classifier((by_position + by_channel).mean(dim=(2, 3)))


class Tagger(nn.Module):
    def __init__(self, classes: int, bands: int, frames: int, width: int = 64, dropout: float = 0.2) -> None:
        super().__init__()
        act = nn.ReLU()
        self.body = nn.Sequential(
            nn.Conv2d(1, width, kernel_size=7, stride=2, padding=3, bias=False),
            nn.BatchNorm2d(width),
            act,
            nn.MaxPool2d(kernel_size=3, stride=2, padding=1),
            stage(3, width, width, 1, act, se=False),
            stage(4, width, 2 * width, 2, act, se=False),
            stage(6, 2 * width, 4 * width, 2, act, se=False),
            stage(3, 4 * width, 8 * width, 2, act, se=False),
        )
        self.classifier = nn.Sequential(
            nn.Linear(8 * width, 16 * width),
            act,
            nn.Dropout(dropout),
            nn.Linear(16 * width, 16 * width),
            act,
            nn.Dropout(dropout),
            nn.Linear(16 * width, classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.body(x).amax(dim=(2, 3)))


class CPBlock(nn.Module):
    def __init__(self, before: int, after: int, second_size: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, kernel_size=3, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, kernel_size=second_size, padding=second_size // 2, bias=False),
            nn.BatchNorm2d(after),
        )
        self.skip = nn.Sequential()
        if before != after:
            self.skip.extend([nn.Conv2d(before, after, 1, bias=False), nn.BatchNorm2d(after)])

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.skip(x))


class CPResNet(nn.Sequential):
    def __init__(
        self, classes: int, bands: int, frames: int, width: int = 32, dropout: float = 0.0, regions: int = 1
    ) -> None:
        super().__init__(
            nn.Conv2d(1, width, kernel_size=5, stride=2, padding=2, bias=False),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            CPBlock(width, width, 1),
            nn.MaxPool2d(2, ceil_mode=True),
            CPBlock(width, 2 * width, 3),
            nn.MaxPool2d(2, ceil_mode=True),
            CPBlock(2 * width, 4 * width, 1),
            nn.AdaptiveAvgPool2d((regions, 1)),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(4 * width * regions, classes),
        )


class Timm(nn.Module):
    """The first stages of a timm model, under a linear head."""

    def __init__(self, classes: int, name: str, stages: int, *, pretrained: bool = False) -> None:
        import timm

        super().__init__()
        self.body = timm.create_model(name, pretrained, features_only=True, in_chans=1, out_indices=range(stages))
        self.head = nn.Linear(self.body.feature_info.channels()[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x)[-1].mean((2, 3)))
