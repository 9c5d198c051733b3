"""The discrepancy VAE as published (Zhang et al. 2023, appendices C and F)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ikl.latent.cells import Cells
from ikl.latent.vae import networks
from ikl.latent.vae.mmd import MMD
from ikl.latent.vae.options import check
from ikl.latent.vae.recipe import Recipe, Targets
from ikl.latent.vae.stepping import Stage
from ikl.latent.vae.training import Run, torch_generator

HARD = 1e12  # a temperature at which the softmax is one-hot
BANK = 512  # control cells that the model keeps to generate from
VALIDATION_BATCHES = 32  # judged at a time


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


class Paper(Recipe):
    """Controls are encoded to noise Z, which the structural model and the decoder turn into perturbed cells."""

    Options = Options
    centre: Tensor
    bank: Tensor

    def __init__(self, genes: int, labels: int, latents: int, options: Options, rng: Generator) -> None:
        super().__init__(genes, labels, latents, options, rng)
        inputs = genes if options.discrepancy else genes + labels
        self.encoder = networks.Encoder(inputs, options.hidden, latents, rng)
        self.labeller = networks.LabelEncoder(labels, options.hidden, latents, rng)
        neural = options.mechanism == "neural" and options.causal
        self.mechanisms = (networks.NeuralMechanisms if neural else networks.LinearMechanisms)(latents, rng)
        if not options.causal:
            self.mechanisms.weight.requires_grad_(False).zero_()
        self.decoder = networks.decoder(options.decoder, latents, options.hidden, genes, options.degree, rng)
        self.register_buffer("centre", torch.zeros(genes))
        self.register_buffer("bank", torch.zeros(0, genes))

    def fit(self, train: Cells, validation: Cells, given: Targets, run: Run) -> None:
        self.prepare(train, given)
        run.train(Training(self, train, validation, run), train)

    def prepare(self, train: Cells, given: Targets) -> None:
        """Set what is known before training."""
        controls = train.groups[0]
        self.centre.copy_(torch.from_numpy(train.mean(controls)))
        self.bank = self.centre.new_tensor(train.dense(controls[:BANK]))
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
        """Centred controls' residuals, and the same cells perturbed. `pair` stacks no labels on some."""
        rebuilt, generated = self.decoder(self.intervened(z, pair, temperature))
        residual = x - rebuilt
        return residual, generated + residual if self.options.residuals else generated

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


def batches(cells: Cells, controls: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of `size` controls beside `size` cells of one perturbation. Short batches repeat cells."""
    perturbed = [
        np.resize(rng.permutation(rows), (-(-len(rows) // size), size))
        for rows in cells.groups[1:]
        if len(rows)
    ]
    real = rng.permutation(np.concatenate(perturbed))
    return np.hstack([np.resize(rng.permutation(controls), real.shape), real])


def ramp(epoch: int, start: float, end: float) -> float:
    """0 in the epochs before `start`, rising to 1 in the one before `end`."""
    return float(np.clip((epoch + 1 - start) / (end - start), 0, 1))


class Training(Stage):
    """Reconstruction + β KL + α MMD + λ |A|, with the paper's schedules."""

    terms = ("loss", "reconstruction", "kl", "mmd", "l1")

    def __init__(self, model: Paper, train: Cells, validation: Cells, run: Run) -> None:
        self.module = self.model = model
        self.cells, self.options = train, model.options
        options, new = model.options, model.centre.new_tensor
        self.epochs, self.learning_rate = options.epochs, options.learning_rate
        self.first_choice = options.epochs // 2
        self.noise = ((1 if options.discrepancy else 2) * options.batch_size, model.latents)
        self.mmd = MMD(options.batch_size, options.kernel_width, options.kernels).to(run.device)
        self.pairs = new(np.stack([0 * train.members, train.members]))
        self.full = new([1, options.beta, options.alpha, options.sparsity])
        # Both parts of the ELBO are per gene, and the error is in units of the controls' variance. A plain
        # mean squared error against a summed KL collapses every latent.
        variance = train.moments(train.groups[0])[1].sum()
        self.units = new([2 / (variance or 1), 1 / (2 * model.genes), 1, 1])
        self.weights, self.temperature = self.full.clone(), new(1.0)
        self.held = validation
        plan = batches(validation, validation.groups[0], options.batch_size, run.numpy_rng("validation"))
        plan = plan[:128]
        self.held_x = new(validation.dense(plan.ravel())).unflatten(0, plan.shape)
        self.held_codes = torch.as_tensor(validation.codes[plan], device=run.device)
        self.held_noise = torch.randn(
            len(plan), *self.noise, generator=run.torch_rng("validation"), device=run.device
        )

    def plan(self, rng: np.random.Generator) -> np.ndarray:
        return batches(self.cells, self.cells.groups[0], self.options.batch_size, rng)

    def schedule(self, epoch: int) -> float:
        options, half = self.options, self.epochs / 2
        alpha, beta = ramp(epoch, min(5, half / 10), half), ramp(epoch, min(10, half / 5), half)
        self.weights[1].fill_(options.beta * beta)
        self.weights[2].fill_(options.alpha * alpha)
        self.temperature.fill_(1 + (options.temperature - 1) * ramp(epoch, half, self.epochs))
        return 1.0

    def parts(self, x: Tensor, codes: Tensor, noise: Tensor, temperature: Tensor | float) -> Tensor:
        """The four parts of the loss, as means over batches. `x` is batches by cells by genes."""
        model, x = self.model, x - self.model.centre
        if self.options.discrepancy:
            controls, real = x.chunk(2, 1)
            mean, variance = model.posterior(controls)
            z = torch.addcmul(mean, variance.sqrt(), noise)
            residual, generated = model.counterfactual(controls, z, self.pairs[:, codes[:, -1:]], temperature)
            mmd = self.mmd(generated, real).mean()
        else:
            members = self.pairs[1][codes]
            mean, variance = model.posterior(x, members)
            z = torch.addcmul(mean, variance.sqrt(), noise)
            residual = (
                x
                - model.decoder(model.intervened(z[..., None, :], members[..., None, :], temperature))[
                    ..., 0, :
                ]
            )
            mmd = x.new_zeros(())
        cells = mean.shape[0] * mean.shape[1]
        kl = (mean.square() + variance - variance.log() - 1).sum() / cells
        return (
            torch.stack([residual.square().sum() / cells, kl, mmd, model.mechanisms.weight.abs().sum()])
            * self.units
        )

    def loss(self, x: Tensor, codes: Tensor, noise: Tensor) -> Tensor:
        parts = self.parts(x[None], codes[None], noise[None], self.temperature)
        return torch.cat([(parts @ self.weights)[None], parts.detach()])

    def validate(self) -> dict[str, float]:
        """The loss at its final weights and with one-hot targets, so that epochs can be compared."""
        parts = self.parts(self.held_x, self.held_codes, self.held_noise, HARD)
        return {"validation": float(parts @ self.full), "validation_mmd": float(parts[2])}
