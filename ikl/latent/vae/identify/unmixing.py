"""The linear map from reduced cells to latents, fitted by the likelihood of all conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ikl.latent.vae.identify.families import Design, Family, Frame, Mechanism, fit, prior

BLOCK = 12  # latents turned together: a step costs the fourth power of this


@dataclass(frozen=True, eq=False)
class State:
    """Latents U = unmixing @ y with their mechanisms, on the cells of `frame`."""

    unmixing: np.ndarray
    frame: Frame
    mechanisms: tuple[Mechanism, ...]

    @classmethod
    def of(cls, y: np.ndarray, design: Design, unmixing: np.ndarray, families: Sequence[Family]) -> "State":
        """Scale the latents to unit variance and fit the mechanisms."""
        unmixing = unmixing / (unmixing @ y).std(1)[:, None]
        frame = Frame(unmixing @ y, design)
        return cls(unmixing, frame, tuple(fit(frame, family) for family in families))

    @property
    def families(self) -> list[Family]:
        return [mechanism.family for mechanism in self.mechanisms]

    @property
    def volume(self) -> float:
        """The Jacobian's share of the log-likelihood. Without it, latents could shrink to fit."""
        return self.frame.u.shape[1] * np.linalg.slogdet(self.unmixing)[1]

    @property
    def loss(self) -> float:
        return sum(mechanism.loss for mechanism in self.mechanisms) - self.volume

    def having(self, *mechanisms: Mechanism) -> "State":
        """The state with some mechanisms replaced."""
        new = {mechanism.family.node: mechanism for mechanism in mechanisms}
        return replace(self, mechanisms=tuple(new.get(j, old) for j, old in enumerate(self.mechanisms)))

    def losses(self, y: np.ndarray, design: Design) -> np.ndarray:
        """The log-loss of each of some other cells, less a constant."""
        frame = self.frame.moved(self.unmixing @ y, design)
        return sum(m.losses(frame) for m in self.mechanisms) - np.linalg.slogdet(self.unmixing)[1]


def refine(state: State, block: Sequence[int], steps: int, tolerance: float = 0.5) -> State:
    """Mix the latents of `block` with each other, by damped Gauss-Newton steps with the weights profiled out."""
    block, damping = sorted(block), 1e-3
    touched = [f for f in state.families if not {f.node, *f.parents}.isdisjoint(block)]
    for _ in range(steps):
        gradient, hessian = _expansion(state, block, touched)
        values, vectors = np.linalg.eigh(hessian)
        along = vectors.T @ gradient
        for _ in range(6):
            step = -along / (np.abs(values) + damping)
            if -step @ along / 2 * state.frame.u.shape[1] < tolerance:
                return state
            moved = _moved(state, block, touched, (vectors @ step).reshape(len(block), -1))
            if moved.loss < state.loss:
                break
            damping = max(8 * damping, 0.02)
        else:
            return state
        state, gain, damping = moved, state.loss - moved.loss, max(damping / 5, 1e-4)
        if gain < tolerance:
            break
    return state


def _moved(state: State, block: list[int], touched: list[Family], step: np.ndarray) -> State:
    unmixing, u = state.unmixing.copy(), state.frame.u.copy()
    unmixing[block] += step @ unmixing[block]
    u[block] += step @ u[block]
    frame = state.frame.moved(u)
    return State(unmixing, frame, state.mechanisms).having(*(fit(frame, family) for family in touched))


def _expansion(state: State, block: list[int], touched: list[Family]) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian, per cell, of the loss under U -> (I + E) U."""
    frame, size = state.frame, len(block)
    u, n, place = frame.u[block], frame.u.shape[1], {node: k for k, node in enumerate(block)}
    gradient = -n * np.eye(size).ravel()
    hessian = n * np.eye(size * size)[np.arange(size * size).reshape(size, size).T.ravel()]
    for family in touched:
        mechanism = state.mechanisms[family.node]
        scale = 1 / mechanism.spreads(frame.design)
        table = frame.table(family)
        table *= scale
        pulls = {family.node: -np.ones(n)} | mechanism.slopes(frame)
        rows = [i for i in pulls if i in place]
        jacobian = (np.array([-scale * pulls[i] for i in rows])[:, None] * u).reshape(-1, n)
        at = (size * np.array([place[i] for i in rows])[:, None] + np.arange(size)).ravel()
        cross, inputs = table @ jacobian.T, table[:-1]
        precision = inputs @ inputs.T + np.diag(prior(family, len(inputs)))
        gradient[at] += np.append(-mechanism.weights, 1.0) @ cross
        hessian[np.ix_(at, at)] += jacobian @ jacobian.T - cross[:-1].T @ np.linalg.solve(
            precision, cross[:-1]
        )
    return gradient / n, hessian / n
