"""The trainer of both recipes: epochs of Adam steps, a checkpoint after each, and the best one kept."""

import math
from typing import Any

from ikl.core.errors import IKLError
from ikl.core.progress import working
from ikl.latent.cells import Screen
from ikl.latent.vae.run import Run
from ikl.latent.vae.stepping import Loss, Stepper


def train_model(
    objective: Loss,
    cells: Screen,
    run: Run,
    stage: str,
    history: list[dict[str, Any]],
    settled: int = 0,
    average: bool = False,
) -> dict[str, Any]:
    """Leave the objective's model at the epoch, from `settled` on, with the lowest validation figure.

    Gives that epoch as "row" and its figure as "best". Each epoch's figures are added to `history`.
    With `average`, the model gets the mean weights of those epochs instead, and there is no "row".
    """
    model, best, last = objective.model, f"{stage}:best", f"{stage}:last"
    state = run.stages.setdefault(stage, {"epoch": 0, "best": None, "row": None, "finished": False})
    if not state["finished"]:
        stepper = Stepper(objective, cells, objective.plan(run.numpy_rng("shape")).shape, run.device)
        if state["epoch"]:
            stepper.load(run.cached[last])
    with working(f"Training ({stage})", objective.epochs, state["epoch"]) as bar:
        while not state["finished"]:
            epoch = state["epoch"]
            figures = _epoch(stepper, run, stage, epoch)
            if average and epoch > settled:
                state.update(best=None, row=None)
                for name, now in model.state_dict().items():
                    run.cached[best][name] = (
                        run.cached[best][name].to(now).lerp(now, 1 / (epoch - settled + 1))
                    )
            elif epoch <= settled or figures["validation"] < state["best"]:
                state.update(best=figures["validation"], row=epoch)
                run.cached[best] = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            history.append({"stage": stage, **figures})
            futile = state["row"] == 0 and epoch >= objective.patience
            state.update(epoch=epoch + 1, finished=futile or epoch + 1 == objective.epochs)
            run.cached[last] = {} if state["finished"] else stepper.state()
            run.save()
            bar.done, bar.note = epoch + 1, f"validation {figures['validation']:.4g}"
    model.load_state_dict(run.cached[best])
    return state


def _epoch(stepper: Stepper, run: Run, stage: str, epoch: int) -> dict[str, float]:
    """One epoch's figures. It has its own random streams, so a resumed run equals an uninterrupted one."""
    objective = stepper.objective
    objective.schedule(epoch)
    means = stepper.epoch(objective.plan(run.numpy_rng(stage, epoch)), run.torch_rng(stage, epoch))
    figures = dict(zip(objective.terms, means.tolist())) | objective.validate()
    if not math.isfinite(figures["loss"] + figures["validation"]):
        raise IKLError(
            f"Training diverged in epoch {epoch}: the loss is not finite. "
            "Lower learning_rate, or put the data on a log scale."
        )
    return figures
