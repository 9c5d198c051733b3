"""What `estimator="auto"` picks for tables, and why."""

from collections.abc import Sequence

from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.names import listing

MAY_BE_COUNTS = '; if these whole numbers are sequencing counts, pass estimator="counts" to allow for depth'
RECHECKED = 20_000  # rows that a second check reads at most, since a streamed table may not fit in memory
# With fewer rows and fewer values than these, the check misses curves that refute a true graph.
SCANT_ROWS, SCANT_VALUES = 200, 10_000


def automatic(envs: Environments) -> tuple[str, str]:
    """The estimator's name and the reason for it."""
    if envs.counts:
        return "counts", "since the variables are counts"
    categorical = frozenset(envs.categorical)
    if categorical >= {*envs.variables, *envs.covariates}:
        return "categorical", "since every variable is categorical"
    if mixed := [name for name in envs.variables if name in categorical]:
        return "nonlinear", f"since the table mixes measurements with the categories {listing(mixed, 3)}"
    from ikl.backends.nonlinear import check

    rows = Rows.of(envs)
    misfit = envs.cached("misfit", lambda: check.misfit(rows))
    if misfit is None:
        return "gaussian", "since a check found no clear misfit"
    values = rows.subsample[0][: len(envs.variables)]
    # Deep counts have no zeros to tell them from rounded measurements, and would be scored without their depth.
    return "nonlinear", f"since {misfit.rstrip('.')}" + MAY_BE_COUNTS * bool(
        (values == abs(values.round())).all()
    )


def scant(envs: Environments) -> bool:
    """Whether a table is too small for the check to rule out a curve."""
    rows = Rows.of(envs).sizes.sum()
    return bool(rows < SCANT_ROWS and rows * len(envs.variables) < SCANT_VALUES)


def automatic_for_all(panels: Sequence[Environments]) -> tuple[str, str]:
    """One estimator for several sets of observed variables: the one that each gets, or else the most general."""
    choices = [automatic(panel) for panel in panels]
    if {name for name, _ in choices} == {"gaussian", "nonlinear"}:
        # Each check can raise a false alarm, and among many one will. A real misfit shows in half the rows.
        choices = [c if c[0] == "gaussian" else automatic(_half(panel)) for c, panel in zip(choices, panels)]
    if len({name for name, _ in choices}) == 1:
        return choices[0]
    mixed = "nonlinear", "since some environments observe categories and others measurements"
    return next((choice for choice in choices if choice[0] == "nonlinear"), mixed)


def _half(envs: Environments) -> Environments:
    most = max(RECHECKED // len(envs), 1000)
    rows = Rows.of(envs)
    sizes = dict(zip(rows.layout.environments, (rows.sizes // 2).clip(2, most).tolist()))
    return envs.cached("half", lambda: envs.sample(sizes))
