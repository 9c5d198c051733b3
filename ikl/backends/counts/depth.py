"""The sequencing depth that every gene's mechanism is given."""

from dataclasses import replace

import numpy as np

from ikl.backends.counts.cells import Cells
from ikl.backends.counts.features import SCALE
from ikl.backends.counts.imputation import Imputation
from ikl.core import counts
from ikl.core.errors import IKLError
from ikl.core.names import Name

SCORED = 0.05  # the share of all counts up to which the scored genes add next to nothing to the others' total


def depths_of(cells: Cells, choice: Name | bool | None) -> tuple[np.ndarray | None, str]:
    """Each cell's depth, with a mean of about 1,000, and a note that says what it is."""
    whole = cells.beside.get(counts.TOTAL)
    if choice is None:  # a reader that carries the total has looked at all genes
        choice = whole is not None or _varies(cells)
    if choice is False:
        return None, "Not conditioned on sequencing depth. Pass depth=True or a column, if it varies."
    if choice is not True:
        depths = cells.beside[choice]
        if depths.min() < 0 or not depths.any():
            raise IKLError(f"Depth column {str(choice)!r} must hold totals or size factors, not their logs.")
        return (
            SCALE * depths / depths.mean(),
            f"Conditioned on the sequencing depth in column {str(choice)!r}.",
        )
    sample, worth = cells.sample, 0.0
    if whole is not None and (others := (whole - cells.counts.sum(0, dtype=float)).clip(0)).any():
        if others.sum() >= (1 - SCORED) * whole.sum():
            note = "Conditioned on sequencing depth, as each cell's total over the genes that are not scored."
            return SCALE * (others + 1) / (others + 1).mean(), note
        worth = len(sample.counts) * others.sum() / (whole.sum() - others.sum())
        # How well two halves agree shows how well they measure depth. One total could pass for mere noise.
        half = np.minimum(cells.beside[counts.HALF], others)
        halves = [part for part in (half, others - half) if part.any()]
        sample = replace(
            sample,
            counts=np.vstack([sample.counts, *halves], dtype=np.float32),
            targets=np.vstack([sample.targets, np.zeros((len(halves), len(sample.sizes)), bool)]),
            totals=len(halves),
        )
    note = "Conditioned on sequencing depth, as imputed from all genes in the data."
    return Imputation(sample, worth).depths(), note


def _varies(cells: Cells) -> bool:
    """Whether depth varies. A network's edges would take up a strong depth, and correlations miss a weak one."""
    if len(cells.counts) < counts.FEWEST_GENES:
        return False
    return counts.depth_varies(cells.counts[:, cells.sampled].T) or Imputation(cells.sample).needed()
