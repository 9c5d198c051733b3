"""Categorical models against counts: scoring given tables, and fitting new ones."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from ikl.backends.categorical.counts import Counts
from ikl.backends.categorical.estimates import WIDEST
from ikl.backends.categorical.model import CategoricalModel, Table, state_positions
from ikl.backends.categorical.tally import Columns
from ikl.backends.layout import Family
from ikl.backends.rows import Rows
from ikl.core.errors import IKLError


def _columns(rows: Rows, model: CategoricalModel, node: int) -> Columns:
    parents = model.mechanisms[rows.columns[node]].parents
    return (*(rows.layout.position[parent] for parent in parents), node)


def _positions(rows: Rows, model: CategoricalModel, column: int) -> np.ndarray:
    name = rows.columns[column]
    return state_positions(rows.states[column] or (), model.states[name], name)


def _aligned(rows: Rows, model: CategoricalModel, node: int, positions: Sequence[np.ndarray]) -> np.ndarray:
    """The node's probabilities over the data's states: 0 wherever the model lacks one of them."""
    table = model.mechanisms[rows.columns[node]].probabilities
    for axis, at in enumerate(positions):
        table = table.take(at, axis)
        table.swapaxes(0, axis)[at < 0] = 0
    return table


def cross_entropies(rows: Rows, counts: Counts, model: CategoricalModel) -> np.ndarray:
    """Variable by environment: the mean of -log q(state | parents)."""
    nodes = range(len(rows.layout.variables))
    positions = [_positions(rows, model, node) for node in nodes]
    wanted = [_columns(rows, model, node) for node in nodes]
    sums = []
    for node, table in enumerate(counts.tables(wanted)):
        probabilities = _aligned(rows, model, node, [positions[column] for column in wanted[node]])
        sums.append(xlogy(table, probabilities[..., None]).reshape(-1, len(rows.sizes)).sum(0))
    return -np.array(sums) / rows.sizes


def ruled_out(rows: Rows, counts: Counts, model: CategoricalModel, node: int, env: int) -> str:
    """The most frequent cell of one family that occurs although the model gives it probability 0."""
    columns = _columns(rows, model, node)
    positions = [_positions(rows, model, column) for column in columns]
    (table,) = counts.tables([columns])
    seen = table[..., env] * (_aligned(rows, model, node, positions) == 0)
    cell = np.unravel_index(seen.argmax(), seen.shape)
    named = [f"{rows.columns[c]} = {(rows.states[c] or ())[state]}" for c, state in zip(columns, cell)]
    if lacking := [text for text, at, state in zip(named, positions, cell) if at[state] < 0]:
        return f"the data have {lacking[-1]}, a state that the model lacks"
    given = f" given {', '.join(named[:-1])}" if named[:-1] else ""
    return f"the model gives probability 0 to {named[-1]}{given}, which occurs in the data"


def fitted(rows: Rows, counts: Counts, families: Sequence[Family], weights: np.ndarray) -> CategoricalModel:
    """Weighted relative frequencies. A configuration without rows gets the node's margin."""
    wanted = [(*parents, node) for node, parents in families]
    for columns in wanted:
        if counts.cells(columns) > (most := WIDEST // len(rows.sizes)):
            raise IKLError(
                f"The table of {str(rows.columns[columns[-1]])!r} would have more than {most:,} cells. "
                "Give it fewer parents, or merge states."
            )
    tables = {}
    for columns, table, mixture in zip(wanted, counts.tables(wanted), weights):
        mass = table @ ((mixture if mixture.any() else 1) / rows.sizes)
        mass = np.where(mass.any(-1, keepdims=True), mass, mass.reshape(-1, mass.shape[-1]).sum(0))
        *parents, (name, states) = ((rows.columns[column], rows.states[column] or ()) for column in columns)
        tables[name] = Table(states, mass / mass.sum(-1, keepdims=True), dict(parents))
    return CategoricalModel(tables)
