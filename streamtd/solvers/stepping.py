"""The kernels of the path stepper; `stepper.py` explains the system that they update.

`columns[j]` is column j of A. Position 0 of `support` is the pin, and 1 to p the active features.
`inverse[:p + 1, :p + 1]` maps changes in the equations (pin first) to the unknowns (t first).
"""

import numpy as np
from numpy import ndarray as Array

from streamtd.system.jit import kernel

TARGET, RAY, PAUSED, STALE = range(4)

_NOISE = 1e-13  # of the terms of a rate; a gap that closes more slowly is not closing
_TIE = 1e-12  # of the size of c; gaps this close to zero together are tied
_ARRIVED = 1e-11  # of the size of c; at beta = 0 every gap closes at once, give or take round-off


@kernel
def advance(
    columns: Array, b_slope: Array, sizes: Array, perturbation: Array,
    beta: float, beta_slope: float, unit: float, target: float,
    t: Array, weights: Array, c: Array, signs: Array, support: Array, count: Array,
    inverse: Array, direction: Array, fresh: bool, done: int,
    out_t: Array, out_weights: Array, out_changed: Array, out_sign: Array,
) -> tuple[int, int]:  # fmt: skip
    """Move from knot to knot, in place, filling the outputs from row `done`."""
    n = len(c)
    rates, gaps, closing = np.empty(n), np.empty(2 * n), np.empty(2 * n)
    work, product = np.empty(n + 1), np.empty(n + 1)
    largest, pace = 0.0, beta_slope
    for j in range(n):
        largest, pace = max(largest, sizes[j]), max(pace, abs(b_slope[j]))
    while done < len(out_t):
        p = count[0]
        if p + 2 > len(inverse) and p < n:
            return done, STALE
        reach, accurate = _find_direction(
            columns, b_slope, sizes, beta_slope, c, signs, support, p, inverse,
            direction, rates, work,
        )  # fmt: skip
        if not accurate and not fresh:
            return done, STALE
        fresh = False

        # Entries j and n + j: feature j's upper and lower bound or, if it is active, its weight.
        # Weights are measured by their effect on c, so that one tolerance serves for all.
        bound, bound_rate = beta + t[0] * beta_slope, direction[0] * beta_slope
        drift = abs(direction[0]) * pace
        for j in range(n):
            noise = _NOISE * (sizes[j] * reach + drift)
            up, down = rates[j] - bound_rate, -rates[j] - bound_rate
            gaps[j], gaps[n + j] = bound - c[j], bound + c[j]
            closing[j], closing[n + j] = up if up > noise else 0.0, down if down > noise else 0.0
        for i in range(1, p + 1):
            j = support[i]
            effect = signs[j] * sizes[j] * largest
            rate = -direction[i] * effect
            gaps[j], closing[n + j] = weights[j] * effect, 0.0
            closing[j] = rate if rate > _NOISE * largest * reach else 0.0
        limit = np.inf
        for e in range(2 * n):
            if closing[e] > 0:
                limit = min(limit, max(gaps[e] + _TIE * unit, 0.0) / closing[e])

        step, event = (target - t[0]) / direction[0], -1
        falling = -direction[0] * pace > 0.01 * _NOISE * largest * reach
        if not (falling and step <= limit):
            if limit == np.inf:
                return done, RAY
            event = _first_event(
                columns, b_slope, sizes, perturbation, beta_slope, largest, signs, support, p,
                inverse, gaps, closing, limit, product,
            )  # fmt: skip
            step = max(gaps[event], 0.0) / closing[event]
        t[0] += step * direction[0]
        for i in range(1, p + 1):
            j = support[i]
            weights[j] = signs[j] * max(signs[j] * (weights[j] + step * direction[i]), 0.0)
        for j in range(n):
            c[j] += step * rates[j]

        changed = event % n
        if event >= 0 and signs[changed] != 0:
            weights[changed] = 0.0
        arrived = event < 0 or (t[0] - target) * pace <= _ARRIVED * unit
        if arrived:
            t[0], out_changed[done], out_sign[done] = target, -1, 0.0
        else:
            sign = 0.0 if signs[changed] != 0 else 1.0 if event < n else -1.0
            _pivot(
                columns, b_slope, beta_slope, signs, support, p, inverse, direction, changed, sign,
                work, product,
            )  # fmt: skip
            count[0] = p + 1 if sign != 0 else p - 1
            out_changed[done], out_sign[done] = changed, sign
        out_t[done] = t[0]
        for j in range(n):
            out_weights[done, j] = weights[j]
        done += 1
        if arrived:
            return done, TARGET
    return done, PAUSED


@kernel
def _find_direction(
    columns: Array, b_slope: Array, sizes: Array, beta_slope: float, c: Array, signs: Array,
    support: Array, p: int, inverse: Array, direction: Array, rates: Array, residual: Array,
) -> tuple[float, bool]:  # fmt: skip
    """Fill `direction` and the `rates` of c, refining until the tight bounds stay tight."""
    for i in range(p + 1):
        direction[i] = inverse[i, 0]
    reach = 0.0
    for attempt in range(4):
        if attempt:
            for i in range(p + 1):
                direction[i] -= _dot(inverse[i], residual, p + 1)
        reach = 0.0
        for j in range(len(rates)):
            rates[j] = direction[0] * b_slope[j]
        _add_rows(rates, -1.0, direction[1:], columns, support[1:], p, len(rates))
        for i in range(1, p + 1):
            reach += abs(direction[i]) * sizes[support[i]]
        pin, accurate = support[0], True
        released = -direction[0]
        if pin >= 0:
            released = direction[0] * beta_slope - np.sign(c[pin]) * rates[pin]
        for i in range(1, p + 1):
            j = support[i]
            if j == pin:
                released = signs[j] * direction[i]
            residual[i] = direction[0] * beta_slope - signs[j] * rates[j]
            terms = sizes[j] * reach + abs(direction[0]) * (beta_slope + abs(b_slope[j]))
            if not abs(residual[i]) <= 0.02 * _NOISE * terms:
                accurate = False
        residual[0] = 0.0  # a small error in the pin's own rate only rescales the direction
        if not abs(released - 1) < 0.01:
            return reach, False
        if accurate:
            return reach, True
    return reach, False


@kernel
def _first_event(
    columns: Array, b_slope: Array, sizes: Array, perturbation: Array, beta_slope: float,
    largest: float, signs: Array, support: Array, p: int, inverse: Array,
    gaps: Array, closing: Array, limit: float, shift: Array,
) -> int:  # fmt: skip
    """The gap that closes first. Ties go as if each bound were wider by its own infinitesimal.

    That problem has no ties, so the curve cannot cycle.
    """
    n, event, tied = len(signs), -1, 0
    for e in range(2 * n):
        if closing[e] > 0 and gaps[e] / closing[e] <= limit:
            event, tied = e, tied + 1
        else:
            closing[e] = 0.0
    if tied == 1:
        return event
    for i in range(p + 1):
        shift[i] = 0.0
        for row in range(0 if support[0] >= 0 and signs[support[0]] == 0 else 1, p + 1):
            shift[i] -= inverse[i, row] * perturbation[support[row]]
    first = np.inf
    for e in range(2 * n):
        if closing[e] > 0:
            j, sign = e % n, 1.0 if e < n else -1.0
            gap = perturbation[j] + (beta_slope - sign * b_slope[j]) * shift[0]
            for i in range(1, p + 1):
                if support[i] == j:
                    gap = signs[j] * sizes[j] * largest * shift[i]
                    break
                gap += sign * columns[support[i], j] * shift[i]
            if gap / closing[e] < first:
                first, event = gap / closing[e], e
    return event


@kernel
def _pivot(
    columns: Array, b_slope: Array, beta_slope: float, signs: Array, support: Array, p: int,
    inverse: Array, direction: Array, changed: int, sign: float, work: Array, product: Array,
) -> None:  # fmt: skip
    """Make `changed` the pin by a rank-one update, then border or trim the inverse."""
    position = 0
    for i in range(p + 1):
        product[i] = 0.0
        if i and support[i] == changed:
            position = i
    for i in range(p + 1):
        if sign == 0:
            work[i] = signs[changed] if i == position else 0.0
        elif i:
            work[i] = sign * columns[support[i], changed]
        else:
            work[i] = beta_slope - sign * b_slope[changed]
    if sign == 0:
        _add(product, work[position], inverse[position], p + 1)
    else:
        _add_rows(product, 1.0, work, inverse, np.arange(p + 1), p + 1, p + 1)
    pivot = _dot(work, direction, p + 1)
    support[0], signs[changed] = changed, sign
    for i in range(p + 1):
        work[i] = signs[support[i]] * columns[changed, support[i]]
    for i in range(p + 1):
        row = inverse[i]
        _add(row, -direction[i] / pivot, product, p + 1)
        row[0] = direction[i] / pivot
        if sign != 0:
            row[p + 1] = row[0]
            row[0] = -sign * _dot(row, work, p + 1)
        else:
            row[0], row[position] = row[position], row[p]
    if sign != 0:
        support[p + 1] = changed
        for i in range(p + 2):
            inverse[p + 1, i] = 0.0 if i else sign
    else:
        support[position] = support[p]
        for i in range(p):
            inverse[position, i] = inverse[p, i]


@kernel
def _dot(x: Array, y: Array, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += x[i] * y[i]
    return total


@kernel
def _add(y: Array, factor: float, x: Array, n: int) -> None:
    for i in range(n):
        y[i] += factor * x[i]


@kernel
def _add_rows(
    y: Array, sign: float, factors: Array, matrix: Array, rows: Array, count: int, n: int
) -> None:
    """y += sign · factors @ matrix[rows], four rows to each write of y."""
    for i in range(0, count - 3, 4):
        a, b, c, d = matrix[rows[i]], matrix[rows[i + 1]], matrix[rows[i + 2]], matrix[rows[i + 3]]
        fa, fb, fc, fd = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(n):
            y[j] += sign * (fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j])
    for i in range(count - count % 4, count):
        _add(y, sign * factors[i], matrix[rows[i]], n)
