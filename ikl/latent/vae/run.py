"""What the training of every recipe shares: random streams, history and resumption."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ikl.core.environments import generator
from ikl.core.names import Name
from ikl.latent.vae import storage


def torch_generator(seed: int, *names: Name, device: torch.device | str = "cpu") -> Generator:
    """A random stream of torch's that depends on the seed and the names alone."""
    return Generator(device).manual_seed(int(generator(seed, *names).integers(2**63)))


def numpy_generator(rng: Generator) -> np.random.Generator:
    """A stream of numpy's that follows from one of torch's."""
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng, device=rng.device)))


class Run:
    """One call of `fit`. With a checkpoint folder, work that an earlier call finished is not done again.

    `fingerprint` is then that call's, for the caller to check.
    """

    def __init__(
        self,
        seed: int,
        device: torch.device,
        checkpoint: Path | None = None,
        fingerprint: str = "",
    ) -> None:
        self.seed, self.device = seed, device
        self.checkpoint, self.fingerprint = checkpoint, fingerprint
        self.history: list[dict[str, Any]] = []  # a row per epoch or restart
        self.best_epoch: int | None = None  # the row that was chosen
        self.cached: dict[str, dict[str, Tensor]] = {}
        self.stages: dict[str, dict[str, Any]] = {}
        if checkpoint and (checkpoint / "checkpoint.json").exists():
            self._resume(checkpoint)

    def numpy_rng(self, *names: Name) -> np.random.Generator:
        """The run's random stream of this name."""
        return generator(self.seed, *names)

    def torch_rng(self, *names: Name) -> Generator:
        """The same for torch, on the run's device."""
        return torch_generator(self.seed, *names, device=self.device)

    def once(self, name: str, work: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The arrays that `work` returns, or that it returned before an interruption."""
        if name not in self.cached:
            self.cached[name] = storage.as_tensors(work())
            self.save()
        return {key: tensor.numpy() for key, tensor in self.cached[name].items()}

    def save(self) -> None:
        """Write the checkpoint, if there is to be one."""
        if self.checkpoint:
            flat = {f"{name}/{key}": t for name, part in self.cached.items() for key, t in part.items()}
            facts = {"fingerprint": self.fingerprint, "stages": self.stages, "history": self.history}
            storage.write(self.checkpoint, "checkpoint", flat, facts)

    def _resume(self, folder: Path) -> None:
        flat, facts = storage.read(folder, "checkpoint")
        self.fingerprint = facts["fingerprint"]
        self.stages, self.history = facts["stages"], facts["history"]
        for path, tensor in flat.items():
            name, _, key = path.rpartition("/")
            if key.rpartition(".")[2] != "bank":  # the control cells of format version 1
                self.cached.setdefault(name, {})[key] = tensor
