"""Fits and calibrates an SVM on crop embeddings. libsvm solves; BLAS computes the kernel, which is most of the work."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import sklearn
import torch
from scipy.special import expit
from sklearn.svm import SVC

from asc_dist.data.clip import Clip
from asc_dist.data.folds import assign
from asc_dist.ensemble.svm import Machines, Svm, kernel_matrix
from asc_dist.system.cpus import granted_cpus

CALIBRATION_PARTS = 3
# A call for each pair of small classes would cost more than the solving. So one call takes all classes up to this many
# rows, and past it two blocks of classes, each of a quarter as many.
TOGETHER_ROWS = 4000
MATRIX_ROWS = 12_000  # past here the kernel matrix is too large, and libsvm computes the rows that it needs
MATRIX_BYTES, MEMORY = 12, 4 << 30  # an entry in float32 and in libsvm's float64; what all threads may hold
LEAST_SLOPE = 1e-3


def calibration_parts(clips: Sequence[Clip]) -> np.ndarray:
    """(clips,): the part with which each is held out. By location, or by clip where a class has only one."""
    locations = defaultdict(set)
    for clip in clips:
        locations[clip.label].add(clip.location)
    units = [clip if len(locations[clip.label]) > 1 else replace(clip, location=clip.digest) for clip in clips]
    parts = np.zeros(len(clips), int)
    for number, rows in enumerate(assign(units, CALIBRATION_PARTS)):
        parts[rows] = number
    return parts


def fit(
    embeddings: np.ndarray,
    labels: np.ndarray,
    parts: np.ndarray,
    classes: int,
    kernel: str,
    c: float,
    balance: bool = False,
) -> Svm:
    """`embeddings` is (crops, embedding). Each crop has a label below `classes`, and a calibration part.

    With `balance`, probabilities are as if all classes were equally common.
    """
    order = np.argsort(labels, kind="stable")
    fitted, labels = np.unique(labels[order], return_inverse=True)
    mean, deviation = embeddings.mean(0, np.float64), embeddings.std(0, np.float64)
    deviation[deviation <= 1e-6 * np.abs(mean) + 1e-12] = 1  # a constant, but for rounding
    points = ((embeddings[order] - mean) / deviation).astype(np.float32)
    gamma = 1 / (points.shape[1] * (float(points.var(dtype=np.float64)) or 1))
    problem, count = _Problem(points, labels, parts[order], kernel, gamma, c), len(fitted)

    weights, intercepts = np.zeros((len(labels), count), np.float32), np.zeros((count, count))
    margins = np.full(weights.shape, np.nan, np.float32)

    groups, owners = _groups(np.bincount(labels))

    def solve(number: int) -> None:
        group = groups[number]
        rows = np.flatnonzero(np.isin(labels, group))
        own_weights, own_intercepts, own_margins = problem.subset(rows).solve_and_check()
        row, column = np.nonzero(owners[np.ix_(labels[rows], group)] == number)
        weights[rows[row], group[column]], margins[rows[row], group[column]] = (
            own_weights[row, column],
            own_margins[row, column],
        )
        row, column = np.nonzero(owners[np.ix_(group, group)] == number)
        intercepts[group[row], group[column]] = own_intercepts[row, column]

    largest = min(max(int(np.bincount(labels)[group].sum()) for group in groups), MATRIX_ROWS)
    threads = max(1, min(granted_cpus(), len(groups), MEMORY // (MATRIX_BYTES * largest**2)))
    torch_threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(granted_cpus() // threads,))
    try:
        list(pool.map(solve, range(len(groups))))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_threads)

    slopes, offsets = _calibrate(margins, labels, balance)
    arrays = {"mean": mean, "deviation": deviation, "slopes": slopes, "offsets": offsets}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Svm(problem.machines(weights, intercepts), columns=torch.eye(classes)[fitted], **tensors).eval()


def _groups(sizes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The classes of each call, and (classes, classes): the call whose solution each pair keeps."""
    blocks: list[list[int]] = [[0]]
    for label in range(1, len(sizes)):
        if sizes.sum() > TOGETHER_ROWS and sizes[blocks[-1]].sum() + sizes[label] > TOGETHER_ROWS / 4:
            blocks.append([])
        blocks[-1].append(label)
    groups = [np.array(first + second) for first, second in combinations(blocks, 2)] or [np.array(blocks[0])]
    owners = np.empty((len(sizes), len(sizes)), int)
    for number, group in enumerate(groups):
        owners[np.ix_(group, group)] = number
    np.fill_diagonal(owners, -1)
    return groups, owners


@dataclass(frozen=True)
class _Problem:
    points: np.ndarray  # (rows, embedding), class after class
    labels: np.ndarray  # from 0, without gaps
    parts: np.ndarray
    kernel: str
    gamma: float
    c: float

    def subset(self, rows: np.ndarray) -> "_Problem":
        labels = np.unique(self.labels[rows], return_inverse=True)[1]
        return replace(self, points=self.points[rows], labels=labels, parts=self.parts[rows])

    def solve_and_check(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`solve`, and (rows, classes): each row's held-out decision value against each class, or NaN."""
        points = torch.from_numpy(self.points)
        matrix = kernel_matrix(self.kernel, self.gamma, points, points) if len(points) <= MATRIX_ROWS else None
        weights, intercepts = self.solve(matrix)
        margins = np.full(weights.shape, np.nan, np.float32)
        for part in np.unique(self.parts):
            kept = np.flatnonzero(self.parts != part)
            if len(present := np.unique(self.labels[kept])) < 2:
                continue
            rest = self.subset(kept)
            block = None if matrix is None else torch.from_numpy(matrix.numpy().take(kept, 0).take(kept, 1))
            machines = rest.machines(*rest.solve(block))
            held = np.flatnonzero((self.parts == part) & np.isin(self.labels, present))
            for first in range(0, len(held), machines.batch_size):
                rows = held[first : first + machines.batch_size]
                own = torch.from_numpy(np.searchsorted(present, self.labels[rows]))
                margins[np.ix_(rows, present)] = machines.margins(points[rows], own).numpy()
        return weights, intercepts, margins

    def solve(self, matrix: torch.Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        """The weights of every row, and the intercepts, as `Machines` has them."""
        solver = SVC(C=self.c, kernel=self.kernel if matrix is None else "precomputed", gamma=self.gamma)
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            solver.fit(self.points if matrix is None else matrix.double().numpy(), self.labels)
        count, support = len(solver.classes_), solver.support_[:, None]
        weights, intercepts = np.zeros((len(self.labels), count), np.float32), np.zeros((count, count))
        rivals = np.arange(count - 1)  # libsvm leaves out a vector's own class
        weights[support, rivals + (rivals >= self.labels[support])] = np.abs(solver.dual_coef_.T)
        # With two classes alone, scikit-learn turns the sign so that it favours the second.
        intercepts[np.triu_indices(count, 1)] = solver.intercept_ * (-1 if count == 2 else 1)
        return weights, intercepts - intercepts.T

    def machines(self, weights: np.ndarray, intercepts: np.ndarray) -> Machines:
        used = weights.any(1)
        sizes = np.bincount(self.labels[used], minlength=len(intercepts)).tolist()
        tensors = map(torch.from_numpy, (self.points[used], weights[used], intercepts))
        return Machines(self.kernel, self.gamma, sizes, *tensors)


def _calibrate(margins: np.ndarray, labels: np.ndarray, balance: bool) -> tuple[np.ndarray, np.ndarray]:
    """A sigmoid for each pair of classes. Where a class could not be held out, decision values stand as log odds."""
    count = margins.shape[1]
    slopes, offsets = np.ones((count, count)), np.zeros((count, count))
    for i in range(count - 1):
        own, later = margins[labels == i, i + 1 :], labels > i
        values = np.concatenate([own.ravel(), -margins[later, i]])
        rivals = np.concatenate([np.tile(np.arange(i + 1, count), len(own)), labels[later]])
        positive, known = np.arange(len(values)) < own.size, ~np.isnan(values)
        first, second = (np.bincount(rivals[known & side], minlength=count) for side in (positive, ~positive))
        if len(fitted := np.flatnonzero(first * second)):
            keep = known & np.isin(rivals, fitted)
            slope, offset = platt(values[keep], positive[keep], np.searchsorted(fitted, rivals[keep]))
            slopes[i, fitted] = slopes[fitted, i] = slope
            offsets[i, fitted] = offset - balance * np.log(first[fitted] / second[fitted])
    return slopes, offsets - offsets.T


def platt(values: np.ndarray, positive: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and offsets of Platt's sigmoid for many pairs at once, by Newton's method. `pairs` numbers each value's.

    A slope never reverses the SVM's ranking.
    """
    total, values = partial(np.bincount, pairs), values.astype(np.float64)
    targets = np.where(positive, 1 - 1 / (total(positive) + 2)[pairs], 1 / (total(~positive) + 2)[pairs])

    def loss(lines: np.ndarray) -> np.ndarray:
        log_odds = lines[0, pairs] * values + lines[1, pairs]
        return total(np.logaddexp(0, log_odds) - targets * log_odds)

    flat = np.log(total(targets) / total(1 - targets))
    lines = np.stack([np.zeros_like(flat), flat])
    least = loss(lines)
    for _ in range(100):
        fitted = expit(lines[0, pairs] * values + lines[1, pairs])
        errors, curvature = fitted - targets, fitted * (1 - fitted)
        gradient = np.stack([total(errors * values), total(errors)])
        a, b, c = total(curvature * values**2) + 1e-6, total(curvature * values), total(curvature) + 1e-6
        steps = np.stack([c * gradient[0] - b * gradient[1], a * gradient[1] - b * gradient[0]]) / (a * c - b * b)
        if not (steps := steps * ((gradient * steps).sum(0) >= 1e-7 * total())).any():
            break
        while (worse := (reached := loss(lines - steps)) > least).any():
            steps[:, worse] /= 2
        lines, least = lines - steps, reached
    rising = lines[0] > LEAST_SLOPE
    return np.where(rising, lines[0], LEAST_SLOPE), np.where(rising, lines[1], flat)
