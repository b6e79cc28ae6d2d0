"""The backward kernels of `cbam.attend`, in the order in which they run."""

import triton
import triton.language as tl

from asc_dist.models.gpu.cbam_forward import logit_moments, mlp_cells, mlp_hidden, per_clip, positions_of
from asc_dist.models.gpu.tiles import add, cells, load


@triton.jit
def _unpooled(
    grad,
    corners,
    positions,
    inside,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    POOL: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """The output's gradient, at the positions that won their pools."""
    band, frame = positions // FRAMES, positions % FRAMES
    rows = (tl.program_id(1) * ((BANDS + POOL - 1) // POOL) + band // POOL) * (
        (FRAMES + POOL - 1) // POOL
    ) + frame // POOL
    at, mask = cells(rows, inside, CHANNELS, WIDTH)
    won = tl.load(corners + at, mask, 0) == (band % POOL * POOL + frame % POOL)[:, None]
    return tl.where(won, load(grad + at, mask), 0)


@triton.jit
def _neighbours(positions, inside, BANDS: tl.constexpr, FRAMES: tl.constexpr):
    """(64, positions): the rows of output that each position reaches through the taps of a 7 x 7 kernel."""
    taps = tl.arange(0, 64)[:, None]
    band = (positions // FRAMES)[None, :] - (taps // 7 - 3)
    frame = (positions % FRAMES)[None, :] - (taps % 7 - 3)
    mask = (taps < 49) & inside[None, :] & (band >= 0) & (band < BANDS) & (frame >= 0) & (frame < FRAMES)
    return (tl.program_id(1) * BANDS + band) * FRAMES + frame, mask


@triton.jit
def position_gates(
    grad,
    corners,
    x,
    gates,
    logits,
    sums,
    weight,
    bias,
    eps,
    spatial,
    normed_grad,
    weight_grad,
    bias_grad,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    POOL: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """The positions' gates, as `spatial`, and the gradients of their batch norm's output and parameters."""
    mean, _variance, inverse, _count = logit_moments(sums, eps, BANDS * FRAMES)
    own, real = per_clip(CHANNELS, WIDTH)
    gate, total, along = load(gates + own, real)[None, :], tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for tile in range(TILES):
        positions, rows, inside = positions_of(tile, BANDS * FRAMES, ROWS, TILES)
        at, mask = cells(rows, inside, CHANNELS, WIDTH)
        incoming = _unpooled(grad, corners, positions, inside, BANDS, FRAMES, POOL, CHANNELS, WIDTH)
        standard = (load(logits + rows, inside) - mean) * inverse
        opening = tl.sigmoid(standard * tl.load(weight) + tl.load(bias))
        values = tl.sum(incoming * load(x + at, mask) * gate, 1) * opening * (1 - opening)
        tl.store(spatial + rows, opening, inside)
        tl.store(normed_grad + rows, values, inside)
        total += values
        along += values * standard
    add(bias_grad, tl.sum(total), None)
    add(weight_grad, tl.sum(along), None)


@triton.jit
def convolve(
    normed_grad,
    logits,
    sums,
    weight,
    weight_grad,
    bias_grad,
    eps,
    maxima,
    means,
    kernel,
    maxima_grad,
    means_grad,
    kernel_grad,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """Back through that batch norm and the 7 x 7 convolution."""
    mean, _variance, inverse, count = logit_moments(sums, eps, BANDS * FRAMES)
    scale, shift, slope = inverse * tl.load(weight), tl.load(bias_grad) / count, tl.load(weight_grad) * inverse / count
    taps = tl.arange(0, 64)
    of_maxima, of_means = load(kernel + 2 * taps, taps < 49)[:, None], load(kernel + 2 * taps + 1, taps < 49)[:, None]
    first, second = tl.zeros((64, ROWS), tl.float32), tl.zeros((64, ROWS), tl.float32)
    for tile in range(TILES):
        positions, rows, inside = positions_of(tile, BANDS * FRAMES, ROWS, TILES)
        at, mask = _neighbours(positions, inside, BANDS, FRAMES)
        values = tl.where(
            mask, (load(normed_grad + at, mask) - shift - (load(logits + at, mask) - mean) * slope) * scale, 0
        )
        tl.store(maxima_grad + rows, tl.sum(values * of_maxima, 0), inside)
        tl.store(means_grad + rows, tl.sum(values * of_means, 0), inside)
        first += values * load(maxima + rows, inside)[None, :]
        second += values * load(means + rows, inside)[None, :]
    add(kernel_grad + 2 * taps, tl.sum(first, 1), taps < 49)
    add(kernel_grad + 2 * taps + 1, tl.sum(second, 1), taps < 49)


@triton.jit
def channel_gates(
    grad,
    corners,
    x,
    gates,
    spatial,
    maxima_grad,
    means_grad,
    x_grad,
    gates_grad,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    POOL: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """The gradient of the channels' gates, and the map's but for what reaches it through those gates."""
    own, real = per_clip(CHANNELS, WIDTH)
    gate, total = load(gates + own, real)[None, :], tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        positions, rows, inside = positions_of(tile, BANDS * FRAMES, ROWS, TILES)
        at, mask = cells(rows, inside, CHANNELS, WIDTH)
        values = load(x + at, mask)
        gated = tl.where(mask, values * gate, -float("inf"))
        largest = (gated == tl.max(gated, 1)[:, None]).to(tl.float32)
        incoming = _unpooled(grad, corners, positions, inside, BANDS, FRAMES, POOL, CHANNELS, WIDTH)
        gated_grad = (
            incoming * load(spatial + rows, inside)[:, None] + (load(means_grad + rows, inside) / CHANNELS)[:, None]
        )
        gated_grad += largest * (load(maxima_grad + rows, inside) / tl.sum(largest, 1))[:, None]
        tl.store(x_grad + at, gated_grad * gate, mask)
        total += gated_grad * values
    add(gates_grad + own, tl.sum(total, 0), real)


@triton.jit
def max_feature_map(
    x_grad,
    x,
    winners,
    gates,
    gates_grad,
    totals,
    peaks,
    ties,
    weight1,
    bias1,
    weight2,
    wide_grad,
    bias_grad,
    weight1_grad,
    bias1_grad,
    weight2_grad,
    bias2_grad,
    POSITIONS: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """Back through the channels' MLP, which each program repeats for its clip, and through the MFM."""
    channels = tl.arange(0, WIDTH)
    own, real = per_clip(CHANNELS, WIDTH)
    first, second, used = mlp_cells(CHANNELS, WIDTH)
    gate, average, peak = load(gates + own, real), load(totals + own, real) / POSITIONS, load(peaks + own, real)
    logit_grad = load(gates_grad + own, real) * gate * (1 - gate)
    of_average, of_peak = (
        mlp_hidden(average, weight1, bias1, CHANNELS, WIDTH),
        mlp_hidden(peak, weight1, bias1, CHANNELS, WIDTH),
    )
    hidden_grad = tl.sum(load(weight2 + second, used) * logit_grad[None, :], 1)
    by_average, by_peak = tl.where(of_average > 0, hidden_grad, 0), tl.where(of_peak > 0, hidden_grad, 0)
    if tl.program_id(0) == 0:
        hidden = tl.arange(0, WIDTH // 16)
        add(weight1_grad + first, by_average[:, None] * average[None, :] + by_peak[:, None] * peak[None, :], used)
        add(bias1_grad + hidden, by_average + by_peak, hidden < CHANNELS // 16)
        add(weight2_grad + second, (of_average + of_peak)[:, None] * logit_grad[None, :], used)
        add(bias2_grad + channels, 2 * logit_grad, real)
    to_all = tl.sum(load(weight1 + first, used) * by_average[:, None], 0) / POSITIONS
    to_peaks = tl.sum(load(weight1 + first, used) * by_peak[:, None], 0) / tl.maximum(load(ties + own, real), 1)
    first_total, second_total = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        _positions, rows, inside = positions_of(tile, POSITIONS, ROWS, TILES)
        at, mask = cells(rows, inside, CHANNELS, WIDTH)
        values = (
            load(x_grad + at, mask)
            + to_all[None, :]
            + tl.where(load(x + at, mask) == peak[None, :], to_peaks[None, :], 0)
        )
        winner = tl.load(winners + at, mask, 2)
        one, other = tl.where(winner == 0, values, 0), tl.where(winner == 1, values, 0)
        target = wide_grad + at + rows[:, None] * CHANNELS
        tl.store(target, one, mask)
        tl.store(target + CHANNELS, other, mask)
        first_total += one
        second_total += other
    add(bias_grad + channels, tl.sum(first_total, 0), real)
    add(bias_grad + CHANNELS + channels, tl.sum(second_total, 0), real)
