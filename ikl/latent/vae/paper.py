"""The discrepancy VAE as published (Zhang et al. 2023, appendices C and F)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from ikl.core.errors import IKLError
from ikl.latent.cells import Cells
from ikl.latent.vae import networks
from ikl.latent.vae.objective import HARD, Training
from ikl.latent.vae.options import check
from ikl.latent.vae.recipe import Recipe, Targets
from ikl.latent.vae.training import Run, torch_generator

LIMITS = {"batch_size": 1024, "hidden": 8192, "kernels": 30, "degree": 10}
BANK = 512  # control cells that the model keeps to generate from


@dataclass(frozen=True)
class Options:
    """The paper's settings."""

    epochs: int = 100
    batch_size: int = 32
    learning_rate: float = 1e-3
    hidden: int = 128
    alpha: float = 1.0
    beta: float = 1.0
    sparsity: float = 0.1
    temperature: float = 100.0
    kernel_width: float = 200.0
    kernels: int = 10
    mechanism: str = "linear"
    intervention: str = "shift"
    decoder: str = "neural"
    degree: int = 2
    discrepancy: bool = True
    causal: bool = True
    residuals: bool = True
    rectify: bool = False
    edge_threshold: float = 0.005

    def __post_init__(self) -> None:
        check(
            self,
            choices={
                "mechanism": ("linear", "neural"),
                "intervention": ("shift", "do"),
                "decoder": ("linear", "polynomial", "neural"),
            },
            least={"batch_size": 2, "alpha": 0, "beta": 0, "sparsity": 0, "edge_threshold": 0},
        )
        for name, most in LIMITS.items():
            if getattr(self, name) > most:
                raise IKLError(f"{name} must be at most {most:,}, not {getattr(self, name):,}.")


class Paper(Recipe):
    """Controls are encoded to noise Z, which the structural model and the decoder turn into perturbed cells."""

    Options = Options
    centre: Tensor
    bank: Tensor

    def __init__(self, genes: int, labels: int, latents: int, options: Any, rng: Generator) -> None:
        super().__init__(genes, labels, latents, options, rng)
        inputs = genes if options.discrepancy else genes + labels
        self.encoder = networks.Encoder(inputs, options.hidden, latents, rng)
        self.labeller = networks.LabelEncoder(labels, options.hidden, latents, rng)
        neural = options.mechanism == "neural" and options.causal
        self.mechanisms = (networks.NeuralMechanisms if neural else networks.LinearMechanisms)(latents, rng)
        if not options.causal:
            self.mechanisms.weight.requires_grad_(False).zero_()
        self.decoder = networks.decoder(options.decoder, latents, options.hidden, genes, options.degree, rng)
        if options.rectify:
            self.decoder.append(nn.LeakyReLU(networks.SLOPE))
        self.register_buffer("centre", torch.zeros(genes))
        self.register_buffer("bank", torch.zeros(0, genes))

    def fit(self, train: Cells, validation: Cells, given: Targets, run: Run) -> None:
        self.prepare(train, given)
        run.train(Training(self, train, validation, run), train)

    def prepare(self, train: Cells, given: Targets) -> None:
        """Set what is known before training."""
        controls = train.groups[0]
        if not self.options.rectify:  # a rectified output cannot go below the centre
            self.centre.copy_(torch.from_numpy(train.mean(controls)))
        self.bank = self.centre.new_tensor(train.dense(controls[:BANK]))
        self.labeller.strength.data.copy_(torch.from_numpy(_strengths(train)))
        for label, latents in given.items():
            self.labeller.fix(label, latents)

    def posterior(self, x: Tensor, members: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The mean and variance of Z for centred cells. Only the conditional VAE reads their labels."""
        if not self.options.discrepancy:
            members = x.new_zeros(self.labels) if members is None else members
            x = torch.cat([x, members.expand(*x.shape[:-1], -1)], -1)
        return self.encoder(x)

    def intervened(self, z: Tensor, members: Tensor, temperature: Tensor | float = HARD) -> Tensor:
        """U under sets of labels. Shifts add up; labels that set one latent set it to their mean."""
        targets = self.labeller(temperature)
        shift = (members * self.labeller.strength) @ targets
        if self.options.intervention == "shift":
            return self.mechanisms(z, shift)
        hits = members @ targets
        return self.mechanisms(z, shift / hits.clamp(min=1), 1 - hits.clamp(max=1))

    def counterfactual(
        self, x: Tensor, z: Tensor, pair: Tensor, temperature: Tensor | float = HARD
    ) -> tuple[Tensor, Tensor]:
        """Centred controls, rebuilt and perturbed. `pair` stacks no labels on some."""
        rebuilt, generated = self.decoder(self.intervened(z, pair, temperature))
        # A cell keeps the noise that the latents miss. Without it, the MMD would mostly measure that noise.
        return rebuilt, generated + (x - rebuilt) if self.options.residuals else generated

    def encode(self, x: Tensor) -> Tensor:
        return self.intervened(self.posterior(x - self.centre)[0], x.new_zeros(1, self.labels))

    def uncertainty(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.posterior(x - self.centre)

    def sample(self, members: Tensor, n: int, rng: Generator, controls: Tensor | None = None) -> Tensor:
        z = torch.randn(n, self.latents, generator=rng, device=rng.device)
        if controls is None and not len(self.bank):  # the authors' checkpoints keep no cells: use the prior
            return self.decoder(self.intervened(z, members[None])) + self.centre
        if controls is None:
            picks = torch.randperm(max(n, len(self.bank)), generator=rng, device=rng.device)[:n]
            controls = self.bank[picks % len(self.bank)]
        x = controls - self.centre
        mean, variance = self.posterior(x)
        z = mean + variance.sqrt() * z
        return self.counterfactual(x, z, torch.stack([0 * members, members])[:, None])[1] + self.centre

    def _prior(self, n: int) -> Tensor:
        z = torch.randn(n, self.latents, generator=torch_generator(0)).to(self.centre)
        return self.intervened(z, z.new_zeros(1, self.labels))

    def adjacency(self) -> np.ndarray:
        weight = self.mechanisms.weight.triu(1)
        return (weight * (weight.abs() > self.options.edge_threshold)).numpy(force=True)

    def targets(self) -> Targets:
        return {label: row.nonzero()[:, 0].tolist() for label, row in enumerate(self.labeller(HARD))}

    @property
    def absorbs_graph(self) -> bool:
        # Under shifts a cell is decoder(mechanisms(Z + shift)), and only that composition shows.
        options = self.options
        foldable = options.mechanism == "linear" or options.decoder == "neural"
        return not options.causal or (options.intervention == "shift" and foldable)

    def identifiability(self) -> str:
        if self.absorbs_graph:
            return "The data fix nothing of this graph: the decoder can take over the work of its edges."
        return (
            "The loss can tell graphs apart, but these edges are weights above a threshold and are untested."
        )

    def loadings(self) -> np.ndarray:
        u = self.encode(self.bank) if len(self.bank) else self._prior(BANK)
        steps = torch.diag(u.std(0, correction=0) / 2)
        return torch.stack([(self.decoder(u + s) - self.decoder(u - s)).mean(0) for s in steps]).numpy(
            force=True
        )

    def restore(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self.bank = tensors["bank"]
        self.load_state_dict(tensors)


def _strengths(cells: Cells) -> np.ndarray:
    """Starting strengths: each label's effect, in standard deviations of the controls along it.

    Adam moves a strength by about 0.001 a step, so from a fixed start the decoder bends to make up the rest.
    """
    controls = cells.dense(cells.groups[0][: 4 * BANK])
    means = np.array([cells.mean(rows) for rows in cells.groups])
    sizes = np.array([len(rows) for rows in cells.groups])
    solve = np.linalg.pinv(cells.members * np.sqrt(sizes)[:, None]) * np.sqrt(sizes)
    effects = solve @ (means - means[0])
    squares = np.square(effects).sum(1)
    chance = controls.var(0).sum() * (np.square(solve) @ (1 / sizes) + 1 / sizes[0])
    spread = (controls @ effects.T).var(0) / np.maximum(squares, 1e-30)
    return np.sqrt(np.maximum(squares - chance, 0) / np.maximum(spread, 1e-30)).clip(0.01, 10)
