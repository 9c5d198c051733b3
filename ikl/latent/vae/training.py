"""The training loop: epochs, the choice among them, progress, history and resumption."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from tqdm.auto import tqdm

from ikl.core.environments import generator
from ikl.core.errors import IKLError
from ikl.core.names import Name
from ikl.latent.cells import Cells
from ikl.latent.vae import storage
from ikl.latent.vae.stepping import Stage, Stepper

Tensors = dict[str, Tensor]


def torch_generator(seed: int, *names: Name, device: torch.device | str = "cpu") -> Generator:
    """A random stream of torch's that depends on the seed and the names alone."""
    return Generator(device).manual_seed(int(generator(seed, *names).integers(2**63)))


class Run:
    """One call of `fit`. With a checkpoint folder, work that an earlier call finished is not done again.

    Every epoch draws from its own random stream, so a resumed run equals one that was never interrupted.
    """

    def __init__(
        self,
        seed: int,
        device: torch.device,
        progress: bool | None = False,
        checkpoint: Path | None = None,
        fingerprint: str = "",
    ) -> None:
        self.seed, self.device, self.progress = seed, device, progress
        self.checkpoint, self.fingerprint = checkpoint, fingerprint
        self.history: list[dict[str, Any]] = []  # a row per epoch of any stage
        self.best_epoch: int | None = None  # the row that the last stage kept
        self._kept: dict[str, Tensors] = {}
        self._stages: dict[str, dict[str, Any]] = {}
        if checkpoint and (checkpoint / "checkpoint.json").exists():
            self._resume(checkpoint)

    def numpy_rng(self, *names: Name) -> np.random.Generator:
        """The run's random stream of this name."""
        return generator(self.seed, *names)

    def torch_rng(self, *names: Name, device: torch.device | str | None = None) -> Generator:
        """The same for torch, on the run's device unless another is named."""
        return torch_generator(self.seed, *names, device=device or self.device)

    def bar(self, name: str, total: int, done: int = 0) -> tqdm:
        """A progress bar. Unless the user chose, it shows in a terminal or a notebook only."""
        hidden = None if self.progress is None else not self.progress
        return tqdm(desc=name, total=total, initial=done, disable=hidden)

    def once(self, name: str, work: Callable[[], Tensors]) -> Tensors:
        """The tensors that `work` returns, or that it returned before an interruption."""
        if name not in self._kept:
            self._kept[name] = work()
            self._save()
        return {key: tensor.to(self.device, copy=True) for key, tensor in self._kept[name].items()}

    def train(self, stage: Stage, cells: Cells) -> None:
        """Train a stage, whose name is unique in the run, and leave its module at the best epoch."""
        start = {"epoch": 0, "best": None, "row": None, "finished": False}
        state = self._stages.setdefault(stage.name, start)
        if not state["finished"]:
            shape = stage.plan(self.numpy_rng("shape")).shape
            stepper = Stepper(stage, cells, shape, self.device)
            if state["epoch"]:
                stepper.load(self._kept[f"{stage.name}:last"])
            with self.bar(stage.name, stage.epochs, state["epoch"]) as bar:
                while not state["finished"]:
                    figures = self._epoch(stage, stepper, state["epoch"])
                    self._record(stage, stepper, state, figures)
                    bar.set_postfix(validation=f"{figures['validation']:.4g}", refresh=False)
                    bar.update()
        stage.module.load_state_dict(self._kept[f"{stage.name}:best"])
        self.best_epoch = state["row"]

    def _epoch(self, stage: Stage, stepper: Stepper, epoch: int) -> dict[str, float]:
        plan = stage.plan(self.numpy_rng(stage.name, epoch))
        stage.schedule(epoch)
        with torch.enable_grad():
            means = stepper.epoch(plan, self.torch_rng(stage.name, epoch))
        with torch.no_grad():
            figures = dict(zip(stage.terms, means.tolist())) | stage.validate()
        if not math.isfinite(figures[stage.terms[0]] + figures["validation"]):
            raise IKLError(
                f"Training diverged in epoch {epoch}: the loss is not finite. "
                "Lower learning_rate, or put the data on a log scale."
            )
        return figures

    def _record(
        self, stage: Stage, stepper: Stepper, state: dict[str, Any], figures: dict[str, float]
    ) -> None:
        epoch, value = state["epoch"], figures["validation"]
        if epoch <= stage.first_choice or value < state["best"]:
            state.update(best=value, row=len(self.history))
            self._kept[f"{stage.name}:best"] = {k: t.clone() for k, t in stage.module.state_dict().items()}
        self.history.append({"stage": stage.name, **figures})
        state.update(epoch=epoch + 1, finished=epoch + 1 >= stage.epochs)
        self._kept[f"{stage.name}:last"] = {} if state["finished"] else stepper.state()
        self._save()

    def _save(self) -> None:
        if self.checkpoint:
            flat = {f"{name}/{key}": t for name, kept in self._kept.items() for key, t in kept.items()}
            facts = {"fingerprint": self.fingerprint, "stages": self._stages, "history": self.history}
            storage.write(self.checkpoint, "checkpoint", flat, facts)

    def _resume(self, folder: Path) -> None:
        flat, facts = storage.read(folder, "checkpoint")
        if facts["fingerprint"] != self.fingerprint:
            raise IKLError(
                f"The checkpoint in {folder} is from a run with other data or settings. "
                "Repeat those to resume it, or delete its checkpoint.json to start afresh."
            )
        self._stages, self.history = facts["stages"], facts["history"]
        for path, tensor in flat.items():
            name, _, key = path.rpartition("/")
            self._kept.setdefault(name, {})[key] = tensor
