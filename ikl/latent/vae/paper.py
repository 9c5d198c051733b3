"""The discrepancy VAE as published, as a recipe.

Beyond the paper, reconstruction and KL are both per gene, under normal noise with a quarter of the controls'
mean variance, or the latents would collapse. Each label's strength starts at its measured effect.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ikl.latent.cells import Screen
from ikl.latent.vae.cmvae import CMVAE, HARD
from ikl.latent.vae.objective import Objective
from ikl.latent.vae.recipe import Structure, Targets
from ikl.latent.vae.run import Run, torch_generator
from ikl.latent.vae.training import train_model

CONTROLS = 2048  # cells that stand for all controls
SUMMARY = ("z_mean", "z_root", "gene_noise")


class Paper(CMVAE):
    """The network with its training, and what users read from it."""

    sampling_temperature = HARD  # of the softmax that gives each label its target

    def fit(self, train: Screen, validation: Screen, given: Targets, run: Run) -> None:
        """Train, and keep the best epoch, or the mean of all, after the schedules have reached their full weights."""
        self.prepare(train, given)
        objective = Objective(self, train, validation, run)
        half, average = objective.epochs // 2, self.options.average
        run.best_epoch = train_model(objective, train, run, "train", run.history, half, average)["row"]
        self._summarise(self.centre.new_tensor(train.dense(train.groups[0][:CONTROLS])))

    @torch.no_grad()
    def _summarise(self, controls: Tensor) -> None:
        """Keep the moments that generating needs, so that no cell has to be kept."""
        mean, variance = self.posterior(controls - self.centre)
        covariance = mean.double().T.cov(correction=0) + variance.mean(0).diag()
        values, axes = torch.linalg.eigh(covariance)
        self.z_mean, self.z_root = mean.mean(0), (axes * values.clamp(min=0).sqrt() @ axes.T).float()
        if self.options.residuals:
            left = controls - self.centre - self.decoder(self.encode(controls))
            self.gene_noise = left.square().mean(0).sqrt()

    def prepare(self, train: Screen, given: Targets) -> None:
        """Set what is known before training."""
        controls = train.groups[0]
        if not self.options.rectify:  # a rectified output cannot go below the centre
            self.centre.copy_(torch.from_numpy(train.mean(controls)))
        self.labeller.strength.data.copy_(torch.from_numpy(_strengths(train)))
        for label, latents in given.items():
            self.labeller.given[label, latents] = 1
            self.labeller.free[label] = 0

    def encode(self, x: Tensor, side: Tensor | None = None) -> Tensor:
        return self.intervened(self.posterior(x - self.centre)[0], x.new_zeros(1, self.labels))

    def signal(self, blocks: Iterable[Tensor]) -> np.ndarray:
        mean, variance = map(torch.cat, zip(*(self.posterior(x - self.centre) for x in blocks)))
        return (mean.var(0) / variance.mean(0)).numpy(force=True)

    def sample(
        self,
        members: Tensor,
        n: int,
        rng: Generator,
        controls: Tensor | None = None,
        side: Tensor | None = None,
    ) -> Tensor:
        z = torch.randn(n, self.latents, generator=rng, device=rng.device)
        if controls is None and not len(self.bank):
            u = self.intervened(self.z_mean + z @ self.z_root, members[None], self.sampling_temperature)
            made = self.decoder(u) + self.centre
            return made + self.gene_noise * torch.randn(made.shape, generator=rng, device=rng.device)
        if controls is None:
            picks = torch.randperm(max(n, len(self.bank)), generator=rng, device=rng.device)[:n]
            controls = self.bank[picks % len(self.bank)]
        x = controls - self.centre
        mean, variance = self.posterior(x)
        z = mean + variance.sqrt() * z
        pair = torch.stack([0 * members, members])[:, None]
        return self.counterfactual(x, z, pair, self.sampling_temperature)[1] + self.centre

    def structure(self) -> Structure:
        options, weight = self.options, self.mechanisms.weight.triu(1).numpy(force=True)
        adjacency = weight * (np.abs(weight) > options.edge_threshold)
        hits = self.labeller(HARD).numpy(force=True)
        targets = {label: np.flatnonzero(row).tolist() for label, row in enumerate(hits)}
        # Under shifts a cell is decoder(mechanisms(Z + shift)), and only that composition shows.
        foldable = options.mechanism == "linear" or options.decoder == "neural"
        if not options.causal or (options.intervention == "shift" and foldable):
            why = "This recipe cannot choose a graph: its decoder can take over the work of its edges."
            return Structure(adjacency, targets, True, "nothing", why)
        why = (
            "The loss can tell graphs apart, but these edges are weights above a threshold and are untested."
        )
        return Structure(adjacency, targets, False, "unconfirmed", why)

    def loadings(self) -> np.ndarray:
        z = torch.randn(CONTROLS // 4, self.latents, generator=torch_generator(0)).to(self.centre)
        z = self.z_mean + z @ self.z_root
        u = self.encode(self.bank) if len(self.bank) else self.intervened(z, z.new_zeros(1, self.labels))
        steps = torch.diag(u.std(0, correction=0) / 2)
        changes = [(self.decoder(u + step) - self.decoder(u - step)).mean(0) for step in steps]
        return torch.stack(changes).numpy(force=True)

    def saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        summary = {name: getattr(self, name) for name in SUMMARY}
        return self.state_dict() | summary, {"sampling_temperature": self.sampling_temperature}

    def restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self.load_state_dict({name: tensors[name] for name in self.state_dict()})
        self.sampling_temperature = facts.get("sampling_temperature", HARD)
        if "bank" not in tensors:
            self.z_mean, self.z_root, self.gene_noise = (tensors[name] for name in SUMMARY)
        elif len(tensors["bank"]):
            self.bank = tensors["bank"]
            self._summarise(self.bank)


def _strengths(cells: Screen) -> np.ndarray:
    """Starting strengths: each label's effect, in standard deviations of the controls along it.

    Adam moves a strength by about 0.001 a step, so from a fixed start the decoder bends to make up the rest.
    """
    controls = cells.dense(cells.groups[0][:CONTROLS])
    means = np.array([cells.mean(rows) for rows in cells.groups])
    sizes = np.array([len(rows) for rows in cells.groups])
    solve = np.linalg.pinv(cells.members * np.sqrt(sizes)[:, None]) * np.sqrt(sizes)
    effects = solve @ (means - means[0])
    squares = np.square(effects).sum(1)
    chance = controls.var(0).sum() * (np.square(solve) @ (1 / sizes) + 1 / sizes[0])
    spread = (controls @ effects.T).var(0) / np.maximum(squares, 1e-30)
    return np.sqrt(np.maximum(squares - chance, 0) / np.maximum(spread, 1e-30)).clip(0.01, 10)
