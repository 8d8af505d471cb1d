"""Ridge logistic regression for several weightings of one matrix, which share each pass over it."""

import numpy as np

_MOST_STEPS, _AXES, _AXES_FROM_ROWS = 500, 48, 2000


def _chances(logits: np.ndarray) -> np.ndarray:
    """Over the classes, which are the middle axis."""
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("fcx,fcx->f", one, other)[:, None, None]


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)


class Logistic:
    """Conjugate gradients, preconditioned along the main directions of the features."""

    def __init__(self, scaled: np.ndarray, labels: np.ndarray, classes: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        self._x, self._truth = scaled, np.eye(classes, dtype=np.float32)[:, labels]
        some = scaled[:: -(-len(scaled) // _AXES_FROM_ROWS)]
        _, sizes, self._axes = randomized_svd(
            some, min(_AXES, *some.shape), n_oversamples=0, n_iter=1, random_state=0
        )
        self._variances = sizes**2 / len(some)

    def logits(self, fits: np.ndarray) -> np.ndarray:
        """(fits, classes, rows), from (fits, classes, width + 1), where the bias is last."""
        return _times(fits[..., :-1], self._x.T) + fits[..., -1:]

    def _downhill(self, gradient: np.ndarray, bend: np.ndarray, penalty: float) -> np.ndarray:
        slopes, gains = gradient[..., :-1], 1 / (bend * self._variances + penalty)
        along = _times(slopes, self._axes.T) * (gains - gains[..., -1:])
        slopes = slopes * gains[..., -1:] + _times(along, self._axes)
        return -np.concatenate([slopes, gradient[..., -1:] / bend], axis=2)

    def solve(
        self, weights: np.ndarray, penalty: float, start: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """One fit for each row of `weights`, until a step gains less than that for each sample."""
        # Two classes have one free vector, which is here split between them.
        penalty = float(penalty) * (2 if len(self._truth) == 2 else 1)
        weights, fits = weights[:, None].astype(np.float32), start.astype(np.float32)
        ridge = np.r_[np.full(self._x.shape[1], penalty), 0].astype(np.float32)
        logits, before = self.logits(fits), None
        chances = _chances(logits)
        bend = _dot(weights * chances, 1 - chances) / len(self._truth) + 1e-3
        for _ in range(_MOST_STEPS):
            errors = (chances - self._truth) * weights
            summed = errors.sum(axis=2, keepdims=True)
            gradient = np.concatenate([_times(errors, self._x), summed], axis=2) + ridge * fits
            direction = downhill = self._downhill(gradient, bend, penalty)
            if before:  # Polak and Ribière's rule
                old_gradient, old_slope, old_direction = before
                kept = _dot(downhill, gradient - old_gradient) / np.minimum(old_slope, -1e-20)
                direction = downhill + np.maximum(kept, 0) * old_direction
            before = gradient, _dot(downhill, gradient), direction
            # The logits are linear in the step, so its length costs no pass over the features.
            change = self.logits(direction)
            centred = change - (chances * change).sum(axis=1, keepdims=True)
            curve = _dot(weights * chances * centred, centred) + _dot(ridge * direction, direction)
            slope = _dot(gradient, direction)
            step = -slope / np.maximum(curve, 1e-20)
            # Newton's step holds only while no logit moves far.
            reach = np.abs(step * centred * (weights > 0)).max(axis=(1, 2), keepdims=True)
            step *= np.minimum(1, 4 / np.maximum(reach, 1e-20))
            fits, logits = fits + step * direction, logits + step * change
            chances = _chances(logits)
            if (-np.minimum(step * slope, before[1])).max() < tolerance * len(self._x):
                break
        return fits
