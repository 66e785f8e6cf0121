"""Finds the best model in hindsight, with a certificate."""

import math
from collections.abc import Callable

import numpy as np

from desim.arrays import Array
from desim.constraints.base import Constraint

TARGET_GAP = 1e-7
ACCEPTED_GAP = 1e-4  # Above this, regret is left unmeasured.
_SEARCH_RADII = 10

ValueAndGradient = Callable[[Array], tuple[float, Array]]


def minimise(
    value_and_gradient: ValueAndGradient,
    start: Array,
    constraint: Constraint,
    *,
    iterations: int = 3000,
    floor: float = 0.0,
) -> tuple[Array, float, float]:
    """Minimise a smooth, convex function above `floor`. Returns a point, its value, and a bound on its excess.

    On a bounded set the bound is the Frank–Wolfe duality gap. Without one, it is that gap over the ball around the
    point whose radius is ten times the point's norm. The floor gives a bound too, which settles separable data.
    """
    if math.isinf(constraint.diameter):
        return _minimise_freely(value_and_gradient, start, iterations, floor)
    x = ahead = constraint.project(np.asarray(start, dtype=float))
    value, gradient = ahead_value, ahead_gradient = value_and_gradient(x)
    curvature, momentum, lower_bound = 1.0, 1.0, floor
    for _ in range(iterations):  # FISTA with backtracking and restarts.
        lower_bound = max(lower_bound, value - float(gradient @ (x - constraint.oracle(gradient))))
        if not value - lower_bound > TARGET_GAP:
            break
        curvature *= 0.8
        while True:
            trial = constraint.project(ahead - ahead_gradient / curvature)
            value, gradient = value_and_gradient(trial)
            move = trial - ahead
            if not value > ahead_value + ahead_gradient @ move + curvature / 2 * (move @ move) + 1e-14 * abs(value):
                break
            curvature *= 2
        if move @ (trial - x) < 0:
            momentum = 1.0
        previous, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead, x = trial + (previous - 1) / momentum * (trial - x), trial
        ahead_value, ahead_gradient = (value, gradient) if previous == 1 else value_and_gradient(ahead)
    return x, value, max(value - lower_bound, 0.0)


def _minimise_freely(
    value_and_gradient: ValueAndGradient, start: Array, iterations: int, floor: float
) -> tuple[Array, float, float]:
    from scipy.optimize import minimize

    options = {"maxfun": iterations, "ftol": 0, "gtol": 1e-11, "maxcor": 30}
    best = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    radius = _SEARCH_RADII * max(1.0, float(np.linalg.norm(best.x)))
    return best.x, float(best.fun), min(float(best.fun) - floor, radius * float(np.linalg.norm(best.jac)))
