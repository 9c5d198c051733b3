"""Scoring candidates, from users' graphs to a leaderboard. A score is a comparison with one candidate."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ikl.backends.workers import one_thread
from ikl.core.collector import collector_paused
from ikl.core.ensemble import Ensemble
from ikl.core.environments import Environments
from ikl.core.errors import UnscorableGraph
from ikl.core.graph import Graph
from ikl.core.held_out import joined
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.graphs.members import Extremes
from ikl.scoring.best_member import class_extremes
from ikl.scoring.candidates import Candidate, graph_of
from ikl.scoring.diagnosis import investigate
from ikl.scoring.divergence import Divergence
from ikl.scoring.entrants import Entrants
from ikl.scoring.explained import Explained
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.held_out import extrapolation_notes, negative_log_likelihoods
from ikl.scoring.permutation_baseline import Scale
from ikl.scoring.ranking import Ranking, rank
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.results.method import Method
from ikl.scoring.results.score import Score, class_note
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.stand_ins import stand_in
from ikl.scoring.tabulation import caution, tabulated
from ikl.scoring.target_table import declared_table, target_table
from ikl.scoring.terms import Terms
from ikl.scoring.variance import Errors

SMALL = 2e9  # products in a covariance of the data, up to which BLAS threads cost more than they save
LOOSE = (
    "The bound is loose: each environment's own fit has fewer rows than the shared one, and loses more than "
    "the candidate does. It can hide a misfit of that size."
)


@exact_if_possible
def compare(
    exact: bool,
    envs: Environments,
    candidates: Mapping[Name, Candidate | Ensemble | UnscorableGraph],
    settings: Settings,
    truth: Graph | None = None,
    train: Environments | None = None,
) -> Leaderboard:
    """Score and rank candidates. One that cannot be scored gets a row that says why."""
    rows = sum(len(source) for source in envs.sources.values() if not isinstance(source, Model))
    with one_thread() if 0 < rows * len(envs.variables) ** 2 <= SMALL else nullcontext():
        return _compare(exact, envs, Entrants(envs, candidates, settings.acyclic), settings, truth, train)


def _compare(
    exact: bool,
    envs: Environments,
    entrants: Entrants,
    settings: Settings,
    truth: Graph | None,
    train: Environments | None,
) -> Leaderboard:
    given = [one.candidate for one in entrants.members]
    scorer = Scorer.choose(envs if train is None else joined(envs, train), settings, given, exact)
    entrants.members = [stand_in(scorer, one) for one in entrants.members]
    given = [one.candidate for one in entrants.members]

    classes = {
        at: class_extremes(scorer, graph_of(c)) for at, c in enumerate(given) if graph_of(c).undirected
    }
    members = [classes[at].best if at in classes else c for at, c in enumerate(given)]
    ties = {at: one.tied_to for at, one in enumerate(entrants.members) if one.tied_to}
    index = FamilyIndex(scorer, members, ties, entrants.rows)

    divergence = Divergence(index)
    errors = Errors(divergence.terms, index, divergence.entropy)
    scale = Scale(divergence, errors.p_values)
    ranking = rank(entrants.names, index, divergence.terms.values, errors, scale.chance)
    explained = Explained(index, ranking.order)

    scores = _scores(entrants, classes, divergence, errors, scale, ranking, explained)
    table = tabulated(envs, entrants, scores, ranking, truth)
    ordered = {entrants.names[row]: scores[row] for row in ranking.order}
    return Leaderboard(table, ordered, envs, caution(index, entrants.names, ranking, explained))


@collector_paused()
def _scores(
    entrants: Entrants,
    classes: Mapping[int, Extremes],
    divergence: Divergence,
    errors: Errors,
    scale: Scale,
    ranking: Ranking,
    explained: Explained,
) -> list[Score]:
    """Each row's `Score`, from the steps' arrays."""
    index, scorer, scores = divergence.index, divergence.scorer, []
    by_row = {
        "gain": scale.gains,
        "copies": scale.copies,
        "copies_spread": scale.spread,
        "chance": ranking.chance,
        "edge_count": index.by_row(index.degrees.sum(1)),
        "untested": index.by_row(index.untested),
        "explained": explained.shares,
        "explained_stderr": explained.stderr,
        "inferred": index.by_row(index.inferred_counts()),
        "penalty": index.by_row(index.penalties) if index.inferred else np.full(len(index.rows), np.nan),
    }
    worst = dict(zip(classes, divergence.of([found.worst for found in classes.values()]).tolist()))
    common = {"reference": divergence.reference, "empty": scale.empty, "data_notes": scorer.notes()}
    if held_out := scorer.layout.training.any():
        losses = negative_log_likelihoods(index)
        common["data_notes"] = (*scorer.notes(), *extrapolation_notes(index))
    for row, values in enumerate(zip(*(column.tolist() for column in by_row.values()))):
        at, ensemble = index.lead[row], entrants.ensembles.get(row)
        notes = [*entrants.notes(row), *divergence.notes(row)]
        fields = common | dict(zip(by_row, values)) | {"ensemble": ensemble, "is_model": at in index.models}
        fields |= {"given": entrants.members[at].given, "dropped": entrants.members[at].dropped}
        fields["members"] = len(index.rows[row])
        fields["list_targets"] = partial(target_table, index, at)
        fields["investigate"] = partial(
            investigate, scorer, index.graphs[at], index.own(at), index.ties.get(at, ())
        )
        if held_out:
            fields["nll_by_environment"] = _by_environment(scorer, losses[row], "nll")
        if at in classes and ensemble is None:
            notes.append(class_note(classes[at].size, worst[at], classes[at].exhausted))
            fields |= {"members": classes[at].size, "worst": worst[at]}
        scores.append(
            Score(
                **estimate(divergence.terms, errors, row, index.graphs[at], divergence.method, notes, fields)
            )
        )
    return scores


def estimate(
    terms: Terms, errors: Errors, at: int, graph: Graph, how: Method, notes: list[str], fields: dict[str, Any]
) -> dict[str, Any]:
    """The fields of one sum's `Score`. Its terms and findings are computed when they are first read."""
    scorer, value, stderr = terms.scorer, float(terms.values[at]), float(errors.stderr[at])
    margin = errors.critical_value * stderr if np.isfinite(value) else 0
    if not np.isfinite(value):
        notes = [*notes, terms.impossible(at)]
    elif fields.get("chance"):
        notes = [*notes, "No better than chance for a graph of its density."]
    elif scorer.layout.partial and value + margin < 0 and scorer.sampled and scorer.sampled.resolution:
        notes = [*notes, LOOSE]
    if (excess := errors.overstated[at]) > stderr and scorer.sampled and excess > scorer.sampled.resolution:
        notes = [
            *notes,
            f"Too few rows for some families: the IKL may be {errors.overstated[at]:.2g} too high.",
        ]
    return {
        "value": value,
        "stderr": stderr,
        "interval": (value - margin - float(errors.overstated[at]), value + margin),
        "p_value": float(errors.p_values[at]),
        "how": how,
        "graph": graph,
        "settings": scorer.settings,
        "explain": partial(labelled_terms, terms, at),
        "investigate": partial(investigate, scorer, graph),
        "list_targets": partial(declared_table, scorer),
        "notes": tuple(notes),
    } | fields


def labelled_terms(terms: Terms, at: int) -> tuple[pd.DataFrame, pd.Series]:
    """`Terms.decomposed`, by the user's names."""
    cells, residual = terms.decomposed(at)
    return terms.scorer.labelled(cells), _by_environment(terms.scorer, residual, "residual")


def _by_environment(scorer: Scorer, values: np.ndarray, name: str) -> pd.Series:
    return scorer.labelled(np.broadcast_to(values, scorer.layout.targets.shape)).iloc[:, 0].rename(name)
