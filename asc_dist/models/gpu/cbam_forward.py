"""The forward kernels of `cbam.attend`. A program works within one clip, which is its second axis."""

import triton
import triton.language as tl

from asc_dist.models.gpu.tiles import add, cells, load, moments, rows_of, track


@triton.jit
def positions_of(tile, POSITIONS: tl.constexpr, ROWS: tl.constexpr, TILES: tl.constexpr):
    """A tile's positions within its clip, their rows in the whole map, and which of them exist."""
    positions = rows_of(tile, ROWS, TILES)
    return positions, tl.program_id(1) * POSITIONS + positions, positions < POSITIONS


@triton.jit
def per_clip(CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    """This clip's offsets in a (batch, channels) array, and their mask."""
    return tl.program_id(1) * CHANNELS + tl.arange(0, WIDTH), tl.arange(0, WIDTH) < CHANNELS


@triton.jit
def mlp_cells(CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    """As (hidden, channels): the offsets in the MLP's first weight and in its second, and their mask."""
    hidden, channels = tl.arange(0, WIDTH // 16)[:, None], tl.arange(0, WIDTH)[None, :]
    mask = (hidden < CHANNELS // 16) & (channels < CHANNELS)
    return hidden * CHANNELS + channels, channels * (CHANNELS // 16) + hidden, mask


@triton.jit
def mlp_hidden(values, weight, bias, CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    first, _, mask = mlp_cells(CHANNELS, WIDTH)
    hidden = tl.arange(0, WIDTH // 16)
    return tl.maximum(
        tl.sum(load(weight + first, mask) * values[None, :], 1) + load(bias + hidden, hidden < CHANNELS // 16), 0
    )


@triton.jit
def logit_moments(sums, eps, POSITIONS: tl.constexpr):
    """The mean, variance and inverse deviation of the positions' logits, and their number."""
    count = tl.num_programs(1) * POSITIONS
    mean, variance = moments(tl.load(sums), tl.load(sums + 1), count)
    return mean, variance, tl.rsqrt(variance + eps), count


@triton.jit
def max_feature_map(
    wide,
    bias,
    x,
    winners,
    totals,
    peaks,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """Also each channel's sum and maximum over the clip."""
    channels = tl.arange(0, WIDTH)
    own, real = per_clip(CHANNELS, WIDTH)
    first_bias, second_bias = load(bias + channels, real)[None, :], load(bias + CHANNELS + channels, real)[None, :]
    total, peak = tl.zeros((ROWS, WIDTH), tl.float32), tl.full((ROWS, WIDTH), -float("inf"), tl.float32)
    for tile in range(TILES):
        _, rows, inside = positions_of(tile, POSITIONS, ROWS, TILES)
        at, mask = cells(rows, inside, CHANNELS, WIDTH)
        source = wide + at + rows[:, None] * CHANNELS
        one, other = load(source, mask) + first_bias, load(source + CHANNELS, mask) + second_bias
        values = tl.where(other > one, other, one).to(x.dtype.element_ty)
        tl.store(x + at, values, mask)
        tl.store(winners + at, (other > one).to(tl.int8), mask)
        total += tl.where(mask, values.to(tl.float32), 0)
        peak = tl.where(mask, tl.maximum(peak, values.to(tl.float32)), peak)
    add(totals + own, tl.sum(total, 0), real)
    tl.atomic_max(peaks + own, tl.max(peak, 0), real, sem="relaxed")


@triton.jit
def pool_channels(
    x,
    totals,
    peaks,
    weight1,
    bias1,
    weight2,
    bias2,
    gates,
    ties,
    maxima,
    means,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """The channels' gates, and the gated map's maximum and mean at each position. `ties` counts each peak's equals."""
    own, real = per_clip(CHANNELS, WIDTH)
    peak = load(peaks + own, real)
    hidden = mlp_hidden(load(totals + own, real) / POSITIONS, weight1, bias1, CHANNELS, WIDTH)
    hidden += mlp_hidden(peak, weight1, bias1, CHANNELS, WIDTH)
    _, second, used = mlp_cells(CHANNELS, WIDTH)
    gate = tl.sigmoid(
        tl.sum(load(weight2 + second, used) * hidden[:, None], 0) + 2 * load(bias2 + tl.arange(0, WIDTH), real)
    )
    if tl.program_id(0) == 0:
        tl.store(gates + own, gate, real)
    equal = tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        _positions, rows, inside = positions_of(tile, POSITIONS, ROWS, TILES)
        at, mask = cells(rows, inside, CHANNELS, WIDTH)
        values = load(x + at, mask)
        equal += (mask & (values == peak[None, :])).to(tl.float32)
        gated = values * gate[None, :]
        tl.store(maxima + rows, tl.max(tl.where(mask, gated, -float("inf")), 1), inside)
        tl.store(means + rows, tl.sum(gated, 1) / CHANNELS, inside)
    add(ties + own, tl.sum(equal, 0), real)


@triton.jit
def convolve(maxima, means, kernel, logits, sums, BANDS: tl.constexpr, FRAMES: tl.constexpr, ROWS: tl.constexpr):
    """The 7 x 7 convolution, and the sum and the sum of squares of its output. `kernel` is (7, 7, 2)."""
    positions, rows, inside = positions_of(0, BANDS * FRAMES, ROWS, 1)
    band, frame = positions // FRAMES, positions % FRAMES
    values = tl.zeros((ROWS,), tl.float32)
    for down in range(-3, 4):
        on_map = inside & (band + down >= 0) & (band + down < BANDS)
        for right in tl.static_range(-3, 4):
            at, mask = rows + down * FRAMES + right, on_map & (frame + right >= 0) & (frame + right < FRAMES)
            tap = kernel + 2 * (down * 7 + right + 24)
            values += load(maxima + at, mask) * tl.load(tap) + load(means + at, mask) * tl.load(tap + 1)
    tl.store(logits + rows, values, inside)
    add(sums, tl.sum(values), None)
    add(sums + 1, tl.sum(values * values), None)


@triton.jit
def gate_and_pool(
    x,
    gates,
    logits,
    sums,
    weight,
    bias,
    means,
    variances,
    batches,
    momentum,
    eps,
    y,
    corners,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    POOL: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """Both gates, then max pooling over POOL x POOL positions, where POOL may be 1. `corners` are the winners."""
    wide: tl.constexpr = (FRAMES + POOL - 1) // POOL
    mean, variance, inverse, count = logit_moments(sums, eps, BANDS * FRAMES)
    if tl.program_id(0) + tl.program_id(1) == 0:
        track(means, variances, batches, momentum, mean, variance, count, count > 0)
    own, real = per_clip(CHANNELS, WIDTH)
    gate, scale, shift = load(gates + own, real)[None, :], inverse * tl.load(weight), tl.load(bias)
    for tile in range(TILES):
        pooled, targets, inside = positions_of(tile, (BANDS + POOL - 1) // POOL * wide, ROWS, TILES)
        best, winner = tl.full((ROWS, WIDTH), -float("inf"), tl.float32), tl.zeros((ROWS, WIDTH), tl.int32)
        for corner in tl.static_range(POOL * POOL):
            band, frame = pooled // wide * POOL + corner // POOL, pooled % wide * POOL + corner % POOL
            rows, exists = (tl.program_id(1) * BANDS + band) * FRAMES + frame, (band < BANDS) & (frame < FRAMES)
            at, mask = cells(rows, exists, CHANNELS, WIDTH)
            values = (
                load(x + at, mask) * gate * tl.sigmoid((load(logits + rows, exists) - mean) * scale + shift)[:, None]
            )
            wins = mask & ~(values <= best)
            best, winner = tl.where(wins, values, best), tl.where(wins, corner, winner)
        target, kept = cells(targets, inside, CHANNELS, WIDTH)
        tl.store(y + target, best, kept)
        tl.store(corners + target, winner, kept)
