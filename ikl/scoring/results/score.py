"""One candidate's score."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isfinite, isnan, log10, nan
from typing import TYPE_CHECKING, Any

import pandas as pd

from ikl.core.ensemble import Ensemble
from ikl.core.graph import Edge, Graph
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.core.result import Result, Section, jsonable, report_part
from ikl.core.targets import InferredTargets
from ikl.core.text import count, p_text, rounded, with_error
from ikl.scoring.results.findings import Findings
from ikl.scoring.results.method import Method
from ikl.scoring.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Score(Result):
    """An IKL in nats, with its uncertainty, its scale and where it comes from. Made by `ikl.score`.

    `value` equals the mean over environments of the sum of `terms` plus `residual`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "do": [ikl.do("X", 2.0)]})
    >>> ikl.score(envs, [("Y", "X")], fit="observational").terms.round(3).abs()
                   X      Y
    environment
    obs          0.0  0.000
    do           NaN  1.097
    """

    value: float
    stderr: float
    interval: tuple[float, float]  # at 95%
    p_value: float  # of IKL = 0
    how: Method
    graph: Graph  # the DAG that was scored: for a class, its best member
    settings: Settings
    explain: Callable[[], tuple[pd.DataFrame, pd.Series]] = field(compare=False)  # gives terms and residual
    investigate: Callable[[], Findings] = field(compare=False)
    reference: Graph | None = None  # the graph behind a lower bound
    edge_count: float = 0  # for an ensemble, the mean
    empty: float = nan  # the empty graph's IKL
    gain: float = nan  # the mean IKL of relabelled copies, less this graph's
    copies: float = nan  # that mean
    copies_spread: float = nan  # and their standard deviation
    chance: bool = False  # whether it owes its IKL only to its density
    members: int = 1  # DAGs in the candidate's class, or graphs in its ensemble
    worst: float = nan  # the IKL of the class's worst member
    given: Graph | None = None  # the candidate, if it is no DAG or class and `graph` only stands in for it
    dropped: tuple[Edge, ...] = ()  # with `acyclic=True`, the edges left out to break the cycles
    untested: float = 0.0  # the share of the experiments' terms that its loops and hidden causes leave out
    notes: tuple[str, ...] = ()  # on this candidate
    data_notes: tuple[str, ...] = ()  # on the environments
    quantity: str = "IKL"
    explained: float = nan  # the share of the experiments' downstream effects that it accounts for
    explained_stderr: float = nan
    inferred: float = 0  # how many targets were inferred; for an ensemble, the mean
    penalty: float = nan  # for those; candidates rank by value + penalty
    nll_by_environment: pd.Series | None = None  # with train=: the mean loss of a node that is no target
    is_model: bool = False
    ensemble: Ensemble | None = None  # then `graph` is its heaviest member's DAG
    list_targets: Callable[[], pd.DataFrame] = field(default=pd.DataFrame, compare=False)

    def __float__(self) -> float:
        return self.value

    @property
    def method(self) -> str:
        """What was computed, in words."""
        return str(self.how)

    @property
    def estimator(self) -> str:
        """The estimator's name, or "exact"."""
        return "exact" if self.how.exact else self.how.estimator

    @property
    def lower_bound(self) -> bool:
        """Whether `value` only bounds the divergence from below."""
        return self.how.lower_bound

    @property
    def nll(self) -> float:
        """With `train=`: the held-out negative log-likelihood per untargeted node, averaged over environments."""
        return nan if self.nll_by_environment is None else float(self.nll_by_environment.mean())

    @property
    def target_table(self) -> pd.DataFrame:
        """A row per target, with its `environment`, `node` and `source`: declared, activity, inferred or implied."""
        return self.list_targets()

    @property
    def targets(self) -> dict[Name, tuple[Name, ...]]:
        """Each environment's targets under this candidate, declared and inferred. `ikl.verify` takes them."""
        found = dict.fromkeys(self.residual.index, ()) | {
            name: tuple(rows["node"])
            for name, rows in self.target_table.query("source != 'implied'").groupby(
                "environment", sort=False
            )
        }
        return found if isnan(self.penalty) else InferredTargets(found)

    @property
    def fitted(self) -> str:
        """Where the mechanisms behind `value` and `terms` come from, in words."""
        trained = " on the training environments" * (self.nll_by_environment is not None)
        return "the model's own mechanisms" if self.is_model else f"the {self.settings.fit} fit{trained}"

    @cached_property
    @working("Computing terms")
    def _parts(self) -> tuple[pd.DataFrame, pd.Series]:
        return self.explain()

    @property
    def terms(self) -> pd.DataFrame:
        """Environment by node: how far the mechanism is from the data's conditional. NaN for a target."""
        terms = self._parts[0].copy()
        terms.attrs["fit"] = self.fitted
        return terms

    @property
    def residual(self) -> pd.Series:
        """By environment: the distance from being Markov to the graph."""
        return self._parts[1].copy()

    @cached_property
    @working("Testing")
    def findings(self) -> Findings:
        """What is wrong with the candidate, in plain words, with false discoveries controlled."""
        found = self.investigate()
        if self.ensemble is None or len(self.ensemble) == 1:
            return found
        return replace(
            found, advice=f"That is for the ensemble's heaviest member alone. {found.advice}".strip()
        )

    def worst_nodes(self) -> pd.DataFrame:
        """The nodes by their share of the IKL, each with the environment where its term is largest."""
        terms = self.terms
        table = pd.DataFrame(
            {"share": terms.sum() / len(terms), "worst in": terms.fillna(-float("inf")).idxmax()}
        )
        return table.sort_values("share", ascending=False, kind="stable").rename_axis("node")

    def worst_environments(self) -> pd.DataFrame:
        """The environments by their own IKL, which is their terms plus their residual."""
        terms, residual = self.terms.sum(axis=1), self.residual
        table = pd.DataFrame({"ikl": terms + residual, "terms": terms, "residual": residual})
        return table.sort_values("ikl", ascending=False, kind="stable").rename_axis("environment")

    def in_nats(self) -> str:
        """The value with its error and its unit."""
        return f"{with_error(self.value, self.stderr)} nats{' (a lower bound)' * self.lower_bound}"

    def verdict(self) -> str:
        """What the p-value says, as a clause."""
        if not isfinite(self.value):
            return "it rules out something that occurs"
        if self.how.exact:
            return (
                "it differs from these environments" if self.p_value < LEVEL else "it fits these environments"
            )
        if isnan(self.p_value):
            return "it was not tested against 0"
        if self.reference is not None and self.value <= 0:
            return "the search found no better graph"
        p = p_text(self.p_value)
        said = "the data refute it" if self.p_value < LEVEL else "the data do not refute it"
        return f"{said} (p {'< ' + p[1:] if p[0] == '<' else '= ' + p})"

    def summary(self) -> str:
        text = f"{self.quantity} = {self.in_nats()}: {self.verdict()}."
        if isfinite(self.empty) and isfinite(self.gain):
            empty, gain = rounded(self.empty, self.stderr), rounded(self.gain, self.stderr)
            text += f" The empty graph scores {empty}, and the gain over relabelled copies is {gain}."
        if isfinite(self.explained):
            text += f" It explains {with_error(self.explained, self.explained_stderr)} of the experiments' effects."
        return text

    def where(self, rows: int = 5) -> list[Section]:
        """The worst nodes and environments, rounded to the standard error."""
        tables = [("Worst nodes", self.worst_nodes()), ("Worst environments", self.worst_environments())]
        found: list[Section] = [
            (title, table.head(rows).map(lambda v: rounded(v, self.stderr) if isinstance(v, float) else v))
            for title, table in tables
        ]
        if self.inferred and self.ensemble is None:
            inferred = self.target_table.query("source == 'inferred'").groupby("environment", sort=False)[
                "node"
            ]
            found.append(
                ("Inferred targets", inferred.agg(lambda nodes: ", ".join(map(str, nodes))).to_frame("nodes"))
            )
        if self.nll_by_environment is not None:
            found.append(("Held-out loss per node", self.nll_by_environment.to_frame()))
        if self.p_value < LEVEL and (residual := self.residual.mean()) > self.value / 2:
            where = (
                "lie in no node's term, but in dependences that the graph leaves out. The findings name them."
            )
            found.append(("Residual", [f"{rounded(residual, self.stderr)} nats {where}"]))
        return found

    def sections(self) -> list[Section]:
        notes = [
            f"Method: {self.method}.",
            f"The terms are those of {self.fitted}.",
            *self.notes,
            *self.data_notes,
        ]
        return [*self.where(), ("Notes", notes)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the terms by environment and node, with targets marked."""
        return report_part("plots.scores").plot_terms(self, ax=ax)

    def plot_graph(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph in layers, coloured by each node's share of the IKL."""
        return report_part("plots.graphs").plot_shares(self, ax=ax)

    def save(self, path: Any) -> None:
        """Write the terms as .csv, .md or .tex, or the whole score as versioned .json."""
        report_part("export").save(self, path)

    def to_dict(self) -> dict[str, Any]:
        names = (
            "value stderr interval p_value method estimator empty gain chance members worst notes data_notes "
        )
        names += "graph reference terms residual fitted explained explained_stderr targets penalty "
        names += (
            "nll nll_by_environment"
            + " given untested" * (self.given is not None)
            + " dropped" * bool(self.dropped)
        )
        return jsonable({name: getattr(self, name) for name in names.split()})


def class_note(members: int, worst: float, exhausted: bool) -> str:
    """What a score of a partly directed graph stands for."""
    size = count(members, "DAG") if members < 10**12 else f"over 10^{int(log10(members))} DAGs"
    searched = "" if exhausted else " The class was searched, not exhausted."
    return f"Scored by the best of {size} in its class; the worst scores {rounded(worst)}.{searched}"
