"""A recipe whose graph and targets come from the structure search, whatever encodes its cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from ikl.backends.workers import one_thread
from ikl.core.progress import progress
from ikl.latent.cells import Screen
from ikl.latent.structure import agreement, checks, restarts
from ikl.latent.structure.causal import Arrays, Causal
from ikl.latent.structure.families import MANY_LATENTS, Conditions
from ikl.latent.structure.verdict import verdict
from ikl.latent.vae.options import RecipeOptions
from ikl.latent.vae.recipe import Recipe, Structure
from ikl.latent.vae.run import Run
from ikl.latent.vae.storage import as_tensors

# Cells in all, or from each condition if that is more: for the restarts, and for the search on from the best.
TRIED, SEARCHED = (5000, 150), (12_000, 300)


@dataclass(frozen=True)
class IdentifyOptions(RecipeOptions):
    """`epochs` bounds the rounds of each search, which stops sooner once the graph stands still."""

    epochs: int = 10
    restarts: int = 6
    decoder: str = "auto"

    CHOICES: ClassVar = {"decoder": ("auto", "linear", "polynomial", "neural")}


def searched_cells(cells: Screen, rng: np.random.Generator, limits: tuple[int, int] = SEARCHED) -> Screen:
    """As many cells as a search takes, sorted by condition."""
    total, least = limits
    sizes = np.array([len(rows) for rows in cells.groups])
    within = (c for c in range(total, least, -50) if np.minimum(sizes, c).sum() <= total)
    cap = next(within, least)
    caps = np.append(cap * max(len(sizes) // 20, 1), np.full(len(sizes) - 1, cap))  # all lean on controls
    return cells.take(
        np.concatenate([rng.permutation(group)[:cap] for group, cap in zip(cells.groups, caps)])
    )


def design_of(cells: Screen) -> Conditions:
    """The conditions of cells that are sorted by them."""
    return Conditions(cells.members > 0, np.array([len(rows) for rows in cells.groups]))


class Searched(Recipe):
    """The likelihood of all conditions chooses graph and targets. The search runs on the CPU in float64."""

    Options = IdentifyOptions
    causal: Causal
    estimates: Arrays
    facts: dict[str, Any]

    @one_thread()
    def search(self, problem: restarts.Problem, run: Run) -> list[Arrays]:
        """The restarts, best first. Each says whether it is `tied` with the best.

        If the first half, and at least three, end at one graph, the others are not run.
        """
        count = self.options.restarts
        count = min(count, max(count // 3, 2)) if len(problem.train.seen) > MANY_LATENTS else count
        results = []
        for k in progress(range(count), "Searching from each start"):
            results.append(run.once(f"restart {k}", partial(_restart, problem, k, run)))
            if k + 1 == max(count // 2, 3) and agreement.unanimous(results, problem.train):
                break
        order, tied = restarts.ranked(results, problem)
        run.best_epoch = order[0]
        return [results[k] | {"tied": np.array(place < tied)} for place, k in enumerate(order)]

    @one_thread()
    def conclude(
        self,
        results: list[Arrays],
        problem: restarts.Problem,
        observe: checks.Observe,
        run: Run,
        doubt: str = "",
    ) -> None:
        """Search on from the best restart, and keep and claim only what passes the checks."""
        rng, best, places = run.numpy_rng("checks"), Causal.from_arrays(results[0]), results[0]["places"]
        state = restarts.searched(
            restarts.start_at(problem.train, best.unmixing, best.families), problem, places, rng
        )
        if any(family.parents for family in state.families):
            state = checks.without_weak_edges(state, checks.invented(state, problem, observe, rng))
        final = restarts.finished(state)
        self.causal = Causal.from_arrays(final)
        models = [self.causal, *map(Causal.from_arrays, results[1:])]
        found = agreement.aligned(models, problem.train.seen, problem.train.design)
        rivals = np.array([result["tied"] for result in results])
        doubts: Callable[[], str] = lambda: doubt or checks.doubt(state, problem, observe, rng)  # noqa: E731
        level, why = verdict(self.causal, found["edges"][rivals], found["paths"][rivals], doubts)
        self.facts = {"identified": level, "why": why, "given": list(problem.given.items())}
        self.estimates = {"places": self._numbered(places), "strengths": final["strengths"]}
        self.estimates |= {part: found[part].mean(0) for part in ("edges", "targets")}

    def _numbered(self, places: np.ndarray) -> np.ndarray:
        """Each latent's number: the user's, or else the lowest that is free, with causes first."""
        order = [node for node in self.causal.order if places[node] < 0]
        places = places.copy()
        places[order] = np.setdiff1d(np.arange(self.latents), places)[: len(order)]
        return places

    def placed(self, values: np.ndarray, *axes: int) -> np.ndarray:
        """With latents under their numbers. Those that the data have no dimension for stay at zero."""
        spread = np.eye(self.latents)[self.estimates["places"]]
        for axis in axes:
            values = values @ spread if axis else spread.T @ values
        return values

    def perturbed(self, y: np.ndarray, acting: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Where unperturbed cells at y would lie under some labels. Each keeps its own noise Z."""
        sizes = np.array([len(y)])
        z = self.causal.noise(y.T, Conditions(np.zeros_like(acting)[None], sizes))
        return self.causal.sample(z, Conditions(acting[None], sizes), rng).T

    def fresh(self, n: int, acting: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The y of new cells under some labels."""
        z = rng.standard_normal((len(self.causal.unmixing), n))
        return self.causal.sample(z, Conditions(acting[None], np.array([n])), rng).T

    def structure(self) -> Structure:
        found, hits = self.estimates, self.placed(self.causal.marks("labels"), 1)
        targets = {k: np.flatnonzero(row).tolist() for k, row in enumerate(hits)}
        return Structure(
            adjacency=self.placed(found["strengths"], 0, 1),
            targets=targets | dict(self.facts["given"]),
            absorbs_graph=not any(family.parents for family in self.causal.families),
            identified=self.facts["identified"],
            why=self.facts["why"],
            stability=(self.placed(found["edges"], 0, 1), self.placed(found["targets"], 1)),
            escapes=self.causal.escapes,
        )

    def escaped(self, u: np.ndarray, design: Conditions) -> np.ndarray:
        """The probability that each cell, given by its latents and sorted by condition, escaped a label."""
        return self.causal.escaped(
            np.linalg.solve(self.causal.unmixing, u.T[self.estimates["places"]]), design
        )

    def packed(self, own: dict[str, Arrays]) -> dict[str, Tensor]:
        """The structure's arrays and a recipe's `own` groups of them, as named tensors."""
        parts = own | {"causal": self.causal.arrays(), "kept": self.estimates}
        return as_tensors({f"{title}:{name}": a for title, part in parts.items() for name, a in part.items()})

    def unpack(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> dict[str, Arrays]:
        """Restore the structure, and give all groups."""
        parts: dict[str, Arrays] = {}
        for path, tensor in tensors.items():
            part, _, name = path.partition(":")
            parts.setdefault(part, {})[name] = tensor.cpu().numpy()
        self.causal, self.estimates, self.facts = Causal.from_arrays(parts["causal"]), parts["kept"], facts
        return parts


def _restart(problem: restarts.Problem, k: int, run: Run) -> Arrays:
    result = restarts.restart(problem, k, run.numpy_rng("restart", k))
    loss = float(result["held_out"] @ problem.validation.design.shares)
    run.history.append({"stage": "restart", "validation": loss, "edges": int(result["parents"].sum())})
    return result
