from torch import nn

from asc_dist.models.complexity import measure, size_for
from asc_dist.recipe.load import load
from asc_dist.recipe.schema import Features

# The layer table of github.com/CPJKU/dcase2024_task1_baseline: each block's channels, and its stride.
BASELINE = [
    (32, 64, 32, 1),
    (32, 64, 32, 1),
    (32, 64, 32, (1, 2)),
    (32, 64, 56, (2, 1)),
    (56, 120, 56, 1),
    (56, 120, 104, 1),
]


def layer(inputs, outputs, size=1, stride=1, groups=1):
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def test_the_count_is_the_challenges_own_for_its_baseline():
    layers = layer(1, 8, 3, 2) + layer(8, 32, 3, 2)
    for inputs, hidden, outputs, stride in BASELINE:
        layers += layer(inputs, hidden) + layer(hidden, hidden, 3, stride, hidden) + layer(hidden, outputs)
    features = Features(sample_rate=32000, bands=256, fft=4096, hop=500, crop_seconds=1.0)
    size = measure(nn.Sequential(*layers, *layer(104, 10)), features)
    assert (size.parameters, size.bytes, size.multiply_adds_per_second) == (61_148, 122_296, 29_419_156)


def test_tiny_fits_the_challenges_budget_with_50_classes_and_on_clips_of_a_second():
    recipe = load("tiny", ["features.crop_seconds=1.0"])
    size = size_for(recipe.model, recipe.features, 50)
    assert size.bytes <= 128_000 and size.multiply_adds_per_second <= 30_000_000
