"""The default recipe: a VAE whose prior is a structural model, found by a search among its latents.

1. The VAE starts from factor analysis, with up to eight spare latents, and is trained on the evidence lower
   bound. Newton steps finish the encoder's estimate, whose errors would pass for edges.
2. Unless their number is given, the latents are the directions whose signal exceeds their noise on held-out
   cells.
3. If there are more such directions than `latents`, or than labels, and products explain them, curved
   decoders are trained too. Each must gain half a nat per held-out cell.
4. Latents are found causes first, or along the labels' mean effects, or, where that fits better, by a joint
   fit of the conditions' covariances for perfect interventions (Squires et al. 2023). Restarts use about
   5,000 cells, and held-out IKL picks one. They stop when the first half, and at least three, agree. Above 24
   latents a third are run, at least two.
5. Each round of the search moves labels, changes parents and refits the latents, on draws from their
   posterior. A mechanism is a sum of curves and, up to 24 latents, surfaces. An edge needs a log Bayes factor
   of 5 nats plus 0.002 a cell, and more for a curve or in noisy cells. A share of a label's cells escapes it
   if that gains 5 nats and fits better than wider noise.
6. The VAE trains on with that structural model as its prior, and the search goes on with about 12,000 cells.
7. Cells are simulated from the model, encoded and searched again; the networks are not retrained. Without
   edges, they show what the method invents, and edges no stronger than that are dropped. With the graph and
   two planted edges, they show what it misses.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ikl.core.errors import IKLError
from ikl.latent.cells import Rows, Screen
from ikl.latent.observation import direct
from ikl.latent.observation.elbo import Elbo
from ikl.latent.observation.moments import Moments
from ikl.latent.observation.networks import Network, Shape
from ikl.latent.observation.observation import Observation
from ikl.latent.observation.prior import StructuralPrior
from ikl.latent.prediction import FEWEST
from ikl.latent.structure.causal import Causal
from ikl.latent.structure.posterior import Posterior
from ikl.latent.structure.restarts import Problem
from ikl.latent.vae.choosing import Chooser
from ikl.latent.vae.recipe import Targets
from ikl.latent.vae.run import Run, numpy_generator, torch_generator
from ikl.latent.vae.searched import TRIED, Searched, design_of, searched_cells
from ikl.latent.vae.training import train_model

PREDICTED, PREDICTED_VALUES = (200, 2000), 10**7  # controls that each label's predicted effect is measured on
CURVED = (
    "A curved decoder that is slightly wrong can invent edges or take over their work, so the method cannot "
    "confirm this graph."
)


class Identify(Searched):
    """Every cell is encoded straight to U. The networks run on the device."""

    network: Network
    observation: Observation

    def fit(self, train: Screen, validation: Screen, given: Targets, run: Run) -> None:
        named = max((latent + 1 for hit in given.values() for latent in hit), default=1)
        if len(train) < 2 * (self.latents + len(train.conditions)):
            raise IKLError(
                f"{len(train):,} training cells are too few for {self.latents} latents and "
                f"{len(train.conditions)} conditions. Give more cells or ask for fewer latents."
            )
        rng, moments = run.numpy_rng("cells"), Moments.of(train, 10 * self.latents, run.numpy_rng("moments"))
        few, held = (searched_cells(part, rng, TRIED) for part in (train, validation or train))
        self.observation = Chooser(train, few, held, moments, run).choose(
            self.latents, not self.chooses_latents, named, self.options.decoder
        )
        self.network, axes = self.observation.network, self.observation.axes
        self.latents = max(named, len(axes)) if self.chooses_latents else self.latents

        seen = self._posterior(few)
        problem = Problem(
            seen, self._posterior(held, seen), given, self.options.epochs, int(rng.integers(2**63))
        )
        results = self.search(problem, run)
        prior = StructuralPrior(Causal.from_arrays(results[0]), axes, train.members > 0, run.device)
        objective = Elbo(self.network, train, held, run.torch_rng("held"), prior)
        train_model(objective, train, run, "structural prior", [])
        sample = searched_cells(train, rng)
        problem = replace(problem, train=self._posterior(sample))
        observe = partial(self._observed, sample, run.numpy_rng("observed"))
        self.conclude(results, problem, observe, run, CURVED * (self.network.shape.decoder != "linear"))

        sizes = np.log(train.side[train.side[:, 0] > 0, 0])
        self.estimates["log_size"] = np.array([sizes.mean(), sizes.std()])
        self.estimates["direct"] = self._direct(train, moments, run.numpy_rng("direct"))

    def _posterior(self, cells: Screen, like: Posterior | None = None) -> Posterior:
        y, noise = self.observation.measure(cells)
        return Posterior(y, np.linalg.inv(noise), design_of(cells), like)

    def _observed(self, like: Screen, rng: np.random.Generator, y: np.ndarray) -> Posterior:
        """What the search would see of cells at y, with the depths and covariates of real ones."""
        parts = np.array_split(np.arange(len(like)), max(len(like) // 2000, 1))
        x = np.vstack([self.observation.draw(y.T[rows], like.side[rows], rng) for rows in parts])
        return self._posterior(replace(like, x=x))

    def _direct(self, train: Screen, moments: Moments, rng: np.random.Generator) -> np.ndarray:
        """Labels by genes: what η must add so that each single perturbation gets its measured mean effect."""
        found, members = np.zeros((self.labels, self.genes), np.float32), train.members > 0
        singles = np.flatnonzero((members.sum(1) == 1) & (moments.sizes >= FEWEST))
        if not len(singles):
            return found
        controls = train.rows(np.resize(train.groups[0], np.clip(PREDICTED_VALUES // found.size, *PREDICTED)))
        v, means, elasticities = self.observation.modes(controls), [], []
        for acting in members[singles]:
            made = self._moved(controls, v, acting, 0.0, rng)
            means.append(made.mean(0))
            elasticities.append(direct.elasticity(made, controls.side[:, 0]) if train.depth else 1)
        change = direct.direct_effects(
            moments.means[singles] - moments.means[0],
            means - controls.x.mean(0),
            moments.sizes[[0, *singles]],
            np.sqrt(np.mean(moments.within**2, 0)) + 1e-6,
        )
        if train.depth:
            change = np.log(np.clip(1 + change / (np.array(means) + 1e-6), 0.02, 50)) / elasticities
        found[members[singles].argmax(1)] = change
        return found

    def _moved(
        self,
        controls: Rows,
        v: np.ndarray,
        acting: np.ndarray,
        added: np.ndarray | float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        y = v @ self.observation.axes.T
        change = (self.perturbed(y, acting, rng) - y) @ self.observation.lift
        before, after = (self.observation.decode(place, controls.side) for place in (v, v + change))
        return self.network.likelihood.moved(controls.x, controls.side[:, 0], before, after + added, rng)

    def encode(self, x: Tensor, side: Tensor | None = None) -> Tensor:
        y = self.observation.encode(Rows(x, side))
        return x.new_tensor(self.placed(y @ self.causal.unmixing.T, 1))

    def sample(
        self,
        members: Tensor,
        n: int,
        rng: Generator,
        controls: Tensor | None = None,
        side: Tensor | None = None,
    ) -> Tensor:
        draws, acting = numpy_generator(rng), members.numpy(force=True) > 0
        added = acting @ self.estimates["direct"]
        if controls is None or side is None:
            typical = np.zeros((n, 1 + self.network.shape.covariates))
            mean, spread = self.estimates["log_size"]
            typical[:, 0] = draws.lognormal(mean, spread, n)
            made = self.observation.draw(self.fresh(n, acting, draws), typical, draws, added)
        else:
            rows = Rows(controls.numpy(force=True), side.numpy(force=True))
            made = self._moved(rows, self.observation.modes(rows), acting, added, draws)
        return members.new_tensor(made)

    def loadings(self) -> np.ndarray:
        return self.placed(np.linalg.solve(self.causal.unmixing.T, self.observation.slopes()), 0)

    def notes(self) -> list[str]:
        return [
            f"The likelihood is {self.network.likelihood.name}, and the decoder {self.network.shape.decoder}."
        ]

    def saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        tensors = self.packed({"network": weights, "observation": {"axes": self.observation.axes}})
        return tensors, self.facts | {"shape": self.network.shape._asdict(), "depth": self.observation.depth}

    def restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        parts = self.unpack(tensors, facts)
        self.network = Network(Shape(**facts["shape"]), torch_generator(0))
        self.network.load_state_dict(
            {name: torch.from_numpy(array) for name, array in parts["network"].items()}
        )
        self.observation = Observation(self.network, parts["observation"]["axes"], facts["depth"])
