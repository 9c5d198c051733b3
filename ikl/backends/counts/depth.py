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
RESPONSIVE = 0.1  # the share of a log depth's variance between environments past which it may be a response
ENOUGH_GENES = 10  # among fewer, networks with quite different depths often fit equally well
NONE = "Not conditioned on sequencing depth. Pass depth=True or a column, if it varies."
IMPUTED = "Conditioned on sequencing depth, as imputed from all genes in the data."
ADVICE = "Keep all genes in the data and pick with columns=, or name a column in depth=."


def depths_of(cells: Cells, choice: Name | bool | None) -> tuple[np.ndarray | None, str]:
    """Each cell's depth, with a mean of about 1,000, and a note that says what it is."""
    whole = cells.beside.get(counts.TOTAL)
    if choice is False:
        return None, NONE
    if choice is None and whole is None:  # a reader that carries the total has seen it vary
        return _alone(cells, asked=False)
    if choice is not None and choice is not True:
        depths = cells.beside[choice]
        if depths.min() < 0 or not depths.any():
            raise IKLError(f"Depth column {str(choice)!r} must hold totals or size factors, not their logs.")
        return (
            SCALE * depths / depths.mean(),
            f"Conditioned on the sequencing depth in column {str(choice)!r}.",
        )
    if whole is None or not (others := (whole - cells.counts.sum(0, dtype=float)).clip(0)).any():
        return _alone(cells, asked=True)
    if others.sum() >= (1 - SCORED) * whole.sum():
        note = "Conditioned on sequencing depth, as each cell's total over the genes that are not scored."
        return SCALE * (others + 1) / (others + 1).mean(), note
    # How well two halves agree shows how well they measure depth. One total could pass for mere noise.
    sample, half = cells.sample, np.minimum(cells.beside[counts.HALF], others)
    halves = [part for part in (half, others - half) if part.any()]
    sample = replace(
        sample,
        counts=np.vstack([sample.counts, *halves], dtype=np.float32),
        targets=np.vstack([sample.targets, np.zeros((len(halves), len(sample.sizes)), bool)]),
        totals=len(halves),
    )
    return Imputation(sample).depths(), IMPUTED


def _alone(cells: Cells, asked: bool) -> tuple[np.ndarray | None, str]:
    """`depths_of` where only the scored genes tell of it. The note says where they leave doubt."""
    sample, imputation = cells.sample, Imputation(cells.sample)
    # A network's edges would take up a strong depth, and correlations miss a weak one.
    if not (asked or counts.depth_varies(cells.counts[:, cells.sampled].T) or imputation.needed()):
        return None, NONE
    logs, genes = np.log(depths := imputation.depths()), len(sample.counts)
    if (np.bincount(sample.envs, logs) / sample.sizes)[sample.envs].var() > RESPONSIVE * logs.var():
        doubt = "All genes shift together between environments, which may be depth or a shared response."
        if genes < counts.FEWEST_GENES and not asked:
            return None, f"Not conditioned on sequencing depth. {doubt} {ADVICE}"
        return depths, f"{IMPUTED} {doubt} {ADVICE}"
    if genes < ENOUGH_GENES:
        doubt = "Among so few, any shared cause passes for depth, and a wrong depth can refute a true graph."
        return depths, f"{IMPUTED} {doubt} {ADVICE}"
    return depths, IMPUTED
