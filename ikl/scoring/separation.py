"""The experiments that best tell apart the candidates that the data so far cannot.

Each candidate's fitted model is taken as the truth in turn, and an experiment is run on it exactly. A rival's
IKL there is what a row of that experiment would tell. A pair counts with the lower of its two, since either
may be true.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations
from math import ceil, floor, log10, prod

import numpy as np

from ikl.backends.base import NoModel
from ikl.backends.marginal import mechanisms, within
from ikl.core.environments import Environments
from ikl.core.graph import Graph
from ikl.core.model import Intervention, Model, do, shift
from ikl.core.names import Name, Names, canonical, listing
from ikl.graphs.targets import matched
from ikl.scoring.contenders import Contenders
from ikl.scoring.projection import markov_projection
from ikl.scoring.results.plan import Experiment, Plan
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.terms import Cells, Terms

# A paired difference of IKL has half the z of the effect behind it, so a tie ends where that z passes 2 · 1.96.
# The power is 99% on paper, since the effect is itself an estimate.
Z_NEEDED = 2 * 1.96 + 2.33
FEWEST_ROWS, MOST_ROWS = 50, 100_000
USUAL_ROWS = 1000  # of an experiment, where the environments are models
MAX_CANDIDATES = 20

UNFITTED = (
    "No model could be fitted to simulate from, so an experiment counts for the pairs that give its target "
    "different parents, and no rows are given."
)
NO_DATA = "Pass the data so far to get each experiment's size and rows."
LINEAR = "Experiments were simulated from the nearest linear models, so the rows are rougher than usual."


def separate(running: Contenders, budget: int | None, exclude: Iterable[Name]) -> Plan:
    """Single-target experiments, each the best for the pairs that those before it leave tied."""
    graphs, weights, envs, settings, _ = running
    names, notes = sorted(graphs, key=lambda name: -weights[name])[:MAX_CANDIDATES], list(running.notes)
    if len(graphs) > len(names):
        notes.append(f"Only the first {len(names)} of {len(graphs):,} candidates were considered.")
    dags, pairs = [graphs[name] for name in names], list(combinations(range(len(names)), 2))
    barred = set(matched(Names(dags[0].nodes), exclude, "Excluded node"))
    disputed = [node for node in dags[0].nodes if len({frozenset(dag.parents[node]) for dag in dags}) > 1]
    ends = _with_parents(dags, disputed)
    nodes = canonical(_with_parents(dags, ends) - barred)
    if not disputed:
        return Plan([], names, [(names[a], names[b]) for a, b in pairs], notes=notes)
    models = None if envs is None else _fitted(envs, dags, settings, notes)
    if envs is None or models is None:
        notes += [UNFITTED, NO_DATA] if envs is None else [UNFITTED]
        options = [Experiment([node]) for node in nodes]
        apart = [[set(dags[a].parents[v]) != set(dags[b].parents[v]) for v in nodes] for a, b in pairs]
        needed, usual, present = np.where(apart, 1.0, np.inf), 1.0, np.nan
    else:
        changes = _interventions(models, nodes, settings.seed)
        options = [Experiment([]), *(Experiment([change.node], change) for change in changes)]
        nats = _divergences(models, changes, disputed, settings.seed)
        lower = np.array([np.minimum(nats[a, b], nats[b, a]) for a, b in pairs])
        noise = np.array([[_parameters(models[a], models[b], disputed)] for a, b in pairs])
        needed = _rows_needed(np.maximum(lower, 1e-12), noise)
        needed[needed > MOST_ROWS] = np.inf
        usual, present = _rows_so_far(Scorer.choose(envs, settings), disputed)
    worth = np.array([weights[names[a]] * weights[names[b]] for a, b in pairs])
    named = [(names[a], names[b]) for a, b in pairs]
    chosen, served = [], np.zeros(len(pairs), bool)
    for option, there in _greedy(needed, worth, usual, budget).items():
        rows, more = (None, 0) if np.isnan(present) else _sizes(needed[there, option].max(), present)
        pairs_here = tuple(named[at] for at in there)
        chosen.append(replace(options[option], separates=pairs_here, rows=rows, control_rows=more))
        served[there] = True
    hopeless = np.isinf(needed).all(1)
    inseparable, left = ([named[at] for at in np.flatnonzero(m)] for m in (hopeless, ~hopeless & ~served))
    if hopeless.any():
        notes += _why_inseparable(dags, [pairs[at] for at in np.flatnonzero(hopeless)], barred & ends)
    return Plan(chosen, names, inseparable, left, notes)


def _why_inseparable(dags: Sequence[Graph], pairs: Sequence[tuple[int, int]], barred: set[Name]) -> list[str]:
    """A graph and its supergraph tie for good. Other pairs tie only within the limits of the plan."""
    edges = [set(dag.edges) for dag in dags]
    nested = [edges[a] <= edges[b] or edges[b] <= edges[a] for a, b in pairs]
    notes = ["Of a graph and its supergraph, prefer the one with the fewest edges."] * any(nested)
    if not all(nested):
        others = f", or one on the excluded {listing(canonical(barred))}" if barred else ""
        notes.append(f"Graphs that are not nested may yet be separated by a stronger experiment{others}.")
    return notes


def _with_parents(dags: Sequence[Graph], nodes: Iterable[Name]) -> set[Name]:
    return {other for node in nodes for dag in dags for other in (node, *dag.parents[node])}


def _fitted(
    envs: Environments, dags: Sequence[Graph], settings: Settings, notes: list[str]
) -> list[Model] | None:
    """Each DAG's model; or the nearest linear one, where the estimator keeps none; or None."""
    if envs.partial:
        return None
    with suppress(NoModel):
        return [markov_projection(envs, dag, replace(settings, fit="pooled")) for dag in dags]
    if envs.categorical:
        return None
    with suppress(NoModel):
        linear = [markov_projection(envs, dag, Settings("pooled", "gaussian", settings.seed)) for dag in dags]
        notes.append(LINEAR)
        return linear
    return None


def _interventions(models: Sequence[Model], nodes: Sequence[Name], seed: int) -> list[Intervention]:
    """A category is set to its rarest state. A measurement gets a modest shift: its noise's standard deviation."""
    if models[0].states:
        rows = models[0].sample(USUAL_ROWS, seed)
        counts = (rows[node].value_counts(sort=False) for node in nodes)
        return [do(node, seen[seen > 0].idxmin()) for node, seen in zip(nodes, counts)]
    spreads = (min(mechanisms(model)[node].variance for model in models) ** 0.5 for node in nodes)
    return [shift(node, float(f"{spread:.2g}")) for node, spread in zip(nodes, spreads)]


@exact_if_possible
def _divergences(
    exact: bool, models: Sequence[Model], changes: Sequence[Intervention], disputed: Sequence[Name], seed: int
) -> np.ndarray:
    """Truth by rival by experiment, observation first: the IKL of the rival's graph, fitted to the truth."""
    union = Graph(chain.from_iterable(model.graph.edges for model in models), disputed)
    above, settings, found = union.ancestors(disputed), Settings("observational", seed=seed), []
    targets: dict[Name, list[Name]] = dict(enumerate([[], *([change.node] for change in changes)]))
    for at, truth in enumerate(within(model, above) for model in models):
        runs = Environments(dict(enumerate([truth, *map(truth.intervene, changes)])), targets)
        scorer = Scorer.choose(runs, settings, exact=exact)
        families = [
            scorer.layout.family(node, model.graph.parents[node]) for model in models for node in disputed
        ]
        cells = Terms(scorer, []).cell_losses(Cells(families))
        cells = cells[:, list(map(scorer.layout.environments.index, targets))]
        losses = cells.reshape(len(models), len(disputed), -1).sum(1)
        found.append(losses - losses[at])
    return np.array(found)


def _parameters(first: Model, second: Model, nodes: Sequence[Name]) -> int:
    """The free parameters of both models' mechanisms, at the nodes where their parents differ."""
    differing = [node for node in nodes if set(first.graph.parents[node]) != set(second.graph.parents[node])]
    families = [(node, model.graph.parents[node]) for model in (first, second) for node in differing]
    if states := first.states:
        return sum((len(states[node]) - 1) * prod(len(states[p]) for p in above) for node, above in families)
    return sum(len(above) + 2 for _, above in families)


def _rows_needed(nats: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """The signal λ = 2 · rows · nats has z = λ / √(λ + parameters), since every fitted parameter adds noise."""
    half = Z_NEEDED**2 / 2
    return np.asarray((half + np.sqrt(half**2 + 2 * half * parameters)) / (2 * nats))


def _rows_so_far(scorer: Scorer, disputed: Sequence[Name]) -> tuple[float, float]:
    """The rows of a usual environment, and the fewest that any disputed mechanism is in effect fitted to."""
    if scorer.sampled is None:
        return USUAL_ROWS, np.inf
    rows, layout = scorer.sampled.rows, scorer.layout
    noise = layout.weights("pooled")[[layout.position[node] for node in disputed]] ** 2 @ (1 / rows.effective)
    return float(np.median(rows.sizes)), float(1 / noise.max()) if noise.all() else 0.0


def _greedy(needed: np.ndarray, worth: np.ndarray, usual: float, budget: int | None) -> dict[int, list[int]]:
    """The options to run, best first, each with its pairs. `needed` is pair by option, in rows.

    Pairs that an experiment of the usual size separates come first. Any other takes one that is near its best.
    """
    chosen: dict[int, list[int]] = {}
    waiting, finite = np.ones(len(needed), bool), np.isfinite(needed)
    for serves in (needed <= usual, finite & (needed <= 2 * needed.min(1, keepdims=True, initial=np.inf))):
        while True:
            allowed = np.arange(needed.shape[1]) if len(chosen) != budget else np.array(list(chosen))
            there = serves[:, allowed] & waiting[:, None]
            if not there.any():
                break
            rows = np.where(there, needed[:, allowed], 0).max(0)
            best = np.lexsort((rows, -np.round(worth @ there / worth.sum(), 9)))[0]
            chosen.setdefault(int(allowed[best]), []).extend(np.flatnonzero(there[:, best]).tolist())
            waiting &= ~there[:, best]
    return chosen


def _sizes(needed: float, present: float) -> tuple[int, int]:
    """The experiment's rows, and further control rows. Their noise adds up: 1/rows + 1/controls = 1/needed."""
    if present >= 2 * needed:
        return _rounded_up(max(needed / (1 - needed / present), FEWEST_ROWS)), 0
    return _rounded_up(max(2 * needed, FEWEST_ROWS)), _rounded_up(2 * needed - present)


def _rounded_up(rows: float) -> int:
    unit = 10 ** max(floor(log10(rows)) - 1, 1)
    return int(unit * ceil(rows / unit))
