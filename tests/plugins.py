"""Users' own models and augmentations, for tests that need to watch or disturb training."""

import os
from pathlib import Path

import torch
from torch import nn

calls = {"count": 0, "at": None, "action": None}


def smooth(classes, bands, frames):
    """No batch norm and no dropout, so that any number of processes computes the same gradient."""
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4 * (bands - 2) * (frames - 2), classes)
    )


def record(crops, random):
    with (Path(os.environ["BATCHES"]) / f"rank{os.environ.get('RANK', '-alone')}").open("a") as file:
        print(crops.shape[0], float((crops * torch.arange(crops.numel()).view_as(crops)).sum()), file=file)
    return crops + 0.01 * torch.randn_like(crops)


def disturb(crops, random):
    calls["count"] += 1
    return calls["action"](crops) if calls["count"] == calls["at"] else crops


def small(classes, bands, frames):
    """Quick to compile, with the two layers that have state of their own."""
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(bands * frames), nn.Dropout(), nn.Linear(bands * frames, classes))


def jitter(crops, random):
    return crops + random.random() * torch.randn_like(crops)
