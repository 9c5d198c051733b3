"""Candidates as rows of one table of distinct families."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, count

import numpy as np

from ikl.backends.layout import Family, Fit
from ikl.core.collector import collector_paused
from ikl.core.model import Model
from ikl.scoring.candidates import Candidate, graph_of
from ikl.scoring.scorer import Scorer


class Entries:
    """DAGs and models. `members[c, i]` is the position in `families` of candidate c's family for node i."""

    @collector_paused()
    def __init__(self, scorer: Scorer, candidates: Sequence[Candidate]) -> None:
        self.scorer = scorer
        self.graphs = [graph_of(candidate) for candidate in candidates]
        self.models = {at: c for at, c in enumerate(candidates) if isinstance(c, Model)}
        self.bare = np.array([at for at in range(len(candidates)) if at not in self.models], int)
        every = list(chain.from_iterable(map(scorer.families, self.graphs)))
        position = dict(zip(dict.fromkeys(every), count()))
        self.families: list[Family] = list(position)
        self.members = np.fromiter(map(position.__getitem__, every), int, len(every)).reshape(
            len(candidates), -1
        )

    def __len__(self) -> int:
        return len(self.graphs)

    def of(self, at: int) -> list[Family]:
        """One candidate's families."""
        return [self.families[f] for f in self.members[at]]

    def fit(self, at: int) -> Fit | Model:
        """Where one candidate's mechanisms come from."""
        return self.models.get(at, self.scorer.settings.fit)

    def among(self, rows: np.ndarray) -> tuple[list[Family], np.ndarray]:
        """The families that these candidates use, and their members among those."""
        used, members = np.unique(self.members[rows], return_inverse=True)
        return [self.families[f] for f in used], members.reshape(len(rows), -1)

    @cached_property
    def degrees(self) -> np.ndarray:
        """Candidate by node: the number of parents."""
        return np.array([len(parents) for _, parents in self.families])[self.members]

    @cached_property
    def losses(self) -> np.ndarray:
        """Each candidate's IKL plus the mean joint entropy. This is Definition 15."""
        losses = np.empty(len(self))
        if len(self.bare):
            families, members = self.among(self.bare)
            losses[self.bare] = self.scorer.losses(families)[members].sum(1)
        for at, model in self.models.items():
            cross = self.scorer.cross_entropies(self.of(at), model)
            losses[at] = self.scorer.backend.cells(self.of(at), cross).mean(1).sum()
        return losses
