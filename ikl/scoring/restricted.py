"""The restricted IKL (Wildberger et al. 2023, Corollary 20)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ikl.backends.layout import nodes_of
from ikl.backends.marginal import conditionals
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph
from ikl.core.model import Model
from ikl.core.names import canonical, listing
from ikl.core.result import Section, jsonable
from ikl.core.text import count, with_error
from ikl.graphs.paths import passing_edges
from ikl.scoring.candidates import Aligner, Candidate, graph_of
from ikl.scoring.evaluate import estimate
from ikl.scoring.own_cells import require_declared
from ikl.scoring.results.score import Score
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.terms import Cells, Density, Terms, model_density
from ikl.scoring.variance import Errors


@dataclass(frozen=True, repr=False, eq=False)
class RestrictedScore(Score):
    """A restricted IKL, with the `edges` that it checks. Made by `ikl.restricted_ikl`.

    A value of 0 vouches for all of `edges` together, if the graph is Markov equivalent to the truth. A value
    above 0 blames no single edge, and with hidden variables even the true model can have one.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"e": [ikl.shift("X", 2.0)]})
    >>> ikl.restricted_ikl(envs, truth).edges
    (('X', 'Y'),)
    """

    edges: tuple[Edge, ...] = ()

    def summary(self) -> str:
        if not self.edges:
            return "No edge passes Theorem 19 among the observed variables, so nothing was checked."
        said = "the data do not contradict their directions"
        if self.p_value < 0.05:
            said = "a direction is wrong, or a hidden variable carries an experiment's effect"
        value = with_error(self.value, self.stderr)
        return f"Restricted IKL = {value} nats over {count(len(self.edges), 'edge')}: {said}."

    def sections(self) -> list[Section]:
        return [("Edges checked", [f"{a} -> {b}" for a, b in self.edges]), *super().sections()]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | jsonable({"edges": self.edges})


@exact_if_possible
def restricted_ikl(
    exact: bool, envs: Environments, candidate: Candidate, settings: Settings
) -> RestrictedScore:
    """The mean over environments of the terms at the ends of the edges that pass Theorem 19 (Equation 17).

    Paths and parents are those of the subgraph on an environment's observed variables, and environments that
    observe the same variables share their edges. The candidate may have nodes that no environment observes.
    """
    graph_of(candidate).require_pdag("The restricted IKL")
    if not graph_of(candidate).is_dag:
        raise IKLError("The restricted IKL needs a DAG. Direct every edge.")
    known, nodes = envs.lookup, graph_of(candidate).nodes
    unseen = [] if graph_of(candidate).positional else [node for node in nodes if node not in known]
    aligned = Aligner([*envs.variables, *unseen] if len(unseen) < len(nodes) else envs.variables)(candidate)
    notes = [*aligned.notes, *([f"Observed nowhere: {listing(canonical(unseen))}."] if unseen else [])]
    candidate, graph = aligned.candidate, graph_of(aligned.candidate)
    scorer = Scorer.choose(envs, settings, [candidate], exact)
    require_declared(scorer, "The restricted IKL")
    layout, cells, checked = scorer.layout, [], set()
    for places in layout.panels():
        names = [layout.environments[e] for e in places]
        seen = graph.induced(envs.observed(names[0]))
        edges = passing_edges(seen, [envs.targets[name] for name in names])
        ends = np.zeros(layout.targets.shape, bool)
        ends[np.ix_([layout.position[end] for edge in edges for end in edge], places)] = True
        cells += _terms(scorer, candidate, seen, ends & ~layout.targets)
        checked.update(edges)
    terms = Terms(scorer, [cells], scorer.settings.fit)
    how = scorer.method(scope="restricted to the edges that the environments can check")
    edges = sorted(checked, key=lambda edge: (layout.position[edge[0]], layout.position[edge[1]]))
    fields = {
        "quantity": "Restricted IKL",
        "edges": tuple(edges),
        "is_model": isinstance(candidate, Model),
        "data_notes": scorer.notes(),
    }
    return RestrictedScore(**estimate(terms, Errors(terms), 0, graph, how, notes, fields))


def _terms(scorer: Scorer, candidate: Candidate, seen: Graph, counted: np.ndarray) -> list[Cells | Density]:
    """Some terms of the subgraph on one panel's variables: cross-entropies, less the cells' own entropies."""
    layout, families = scorer.layout, scorer.layout.families(seen)
    if isinstance(candidate, Model):
        given = model_density(scorer, conditionals(candidate, seen), counted)
        return [given, given.cells._replace(weight=-1, own=np.ones(given.losses.shape, bool))]
    counted, observed = counted[nodes_of(families)], layout.observes(families)
    for at in np.flatnonzero(counted.any(1) & ~(observed & layout.observational).any(1)):
        family = [layout.variables[i] for i in (families[at][0], *families[at][1])]
        raise IKLError(
            f"No observational environment observes {listing(family)} together, so there is no mechanism to "
            "compare with. Add one, or pass a model with parameters."
        )
    # The rows that a mechanism is fitted to move the result, even where their cell is not counted.
    moving = counted | (
        observed & (layout.pool(families, scorer.settings.fit) > 0) & counted.any(1, keepdims=True)
    )
    return [
        Cells(families, own=~moving, counted=counted, moving=moving),
        Cells(families, -1, own=np.ones(counted.shape, bool), counted=counted, moving=moving),
    ]
