"""The leaderboard's table, and what its opening sentence must own up to."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ikl.core.environments import Environments
from ikl.core.graph import Graph
from ikl.core.names import Name, key
from ikl.scoring.candidates import Aligner, graph_of
from ikl.scoring.distances import distances
from ikl.scoring.entrants import Entrants
from ikl.scoring.explained import Explained, experiments_favour
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.ranking import Ranking
from ikl.scoring.results.columns import COLUMNS, Standing
from ikl.scoring.results.score import Score


def tabulated(
    envs: Environments, entrants: Entrants, scores: Sequence[Score], ranking: Ranking, truth: Graph | None
) -> pd.DataFrame:
    """A row per candidate, best first, and then one for each that was refused."""
    standings = [
        Standing(scores[at], ranking.diff[at], ranking.diff_stderr[at], ranking.tied[at])
        for at in ranking.order
    ]
    index = pd.Index([entrants.names[at] for at in ranking.order], name="name", tupleize_cols=False)
    columns = [column for column in COLUMNS if any(map(column.applies, scores))]
    table = {c.name: _column(list(map(c.value, standings)), index) for c in columns}
    if truth is not None:
        truth = graph_of(Aligner(envs.variables, envs.lookup)(truth).candidate)
        found = pd.DataFrame([distances(truth, member.graph) for member in entrants.members])
        if len(found) > len(entrants.rows):  # an ensemble has its members' mean
            means = [
                found.loc[list(row)].mul(list(row.values()), axis=0).sum(skipna=False)
                for row in entrants.rows
            ]
            found = pd.DataFrame(means)
        table.update(found.take(ranking.order).set_axis(index).items())
    table["note"] = [" ".join(standing.score.notes) for standing in standings]
    return _with_refused(pd.DataFrame(table, index), entrants.refused)


def _column(values: list[object], index: pd.Index) -> list[object] | pd.Series:
    """A class can have more members than a machine number holds."""
    huge = any(isinstance(value, int) and value >= 2**63 for value in values)
    return pd.Series(values, index, object) if huge else values


def _with_refused(table: pd.DataFrame, refused: Mapping[Name, str]) -> pd.DataFrame:
    if not refused:
        return table
    names = sorted(refused, key=key)
    counts = {
        column: "Int64"
        for column in ("edges", "inferred")
        if column in table and table[column].dtype.kind == "i"
    }
    table = table.astype({"tied": object, "chance": object} | counts)
    table = table.reindex(pd.Index([*table.index, *names], name="name", tupleize_cols=False))
    table["note"] = [*table["note"].iloc[: -len(names)], *(refused[name] for name in names)]
    return table.assign(tied=table["tied"].eq(True), chance=table["chance"].eq(True))


def caution(index: FamilyIndex, names: Sequence[Name], ranking: Ranking, explained: Explained) -> str:
    """A sentence if the experiments played no part in the ranking, or none in the winner's lead."""
    if (index.scorer.layout.observational | index.scorer.layout.training).all():
        return "There are no experiments, so this is observational fit alone."
    if not explained.whole:  # the experiments may have counted where it does not look
        return ""
    beaten = next((row for row in ranking.order[1:] if not ranking.tied[row] and ranking.diff[row] > 0), None)
    if beaten is not None and experiments_favour(index, ranking.order[0], beaten):
        return ""
    if not explained.effects:
        return "The experiments show no effects beyond their targets, so this is observational fit alone."
    # Where targets depend on the candidate, needing fewer of them is evidence from the experiments too.
    if beaten is None or index.inferred:
        return ""
    return (
        f"It leads {str(names[beaten])!r} by observational fit alone: it explains no more of the experiments."
    )
