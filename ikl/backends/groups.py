"""How much less rows tell when they come in groups, such as the cells of one mouse."""

from collections.abc import Sequence

import numpy as np


def unexplained(block: np.ndarray, count: int, labelled: Sequence[bool]) -> np.ndarray:
    """The first `count` columns, less what the rest explain. A batch that is conditioned on links no rows."""
    given = [np.ones((1, block.shape[1]))] + [
        values == np.unique(values)[1:, None] if labels else values[None] - values.mean()
        for values, labels in zip(block[count:], labelled[count:])
    ]
    design, values = np.vstack(given).T, block[:count].T - block[:count, 0].astype(float)
    left = values - design @ np.linalg.lstsq(design, values)[0]
    return (left / np.maximum(values.std(0), 1e-300)).T


def design_effect(block: np.ndarray, groups: np.ndarray) -> float:
    """How much the groups inflate the variance of the first and second moments, on average."""
    z, scale, _ = np.linalg.svd((block - block.mean(1, keepdims=True)).T, full_matrices=False)
    z = z[:, scale > 1e-9 * scale[0]] * np.sqrt(len(z))
    order = np.argsort(groups, kind="stable")
    parts = np.split(z[order], np.flatnonzero(np.diff(groups[order].astype(int))) + 1)
    if len(parts) < 2 or not z.size:
        return 1.0
    eye, length = np.eye(z.shape[1]), (z * z).sum(1)
    together = sum((p.sum(0) ** 2).sum() + ((p.T @ p - len(p) * eye) ** 2).sum() / 2 for p in parts)
    apart = (length + (length**2 - 2 * length + len(eye)) / 2).sum()
    return max(float(together / apart) * len(parts) / (len(parts) - 1), 1.0)
