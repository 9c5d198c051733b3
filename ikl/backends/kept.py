"""Batches of fitted families, kept because a loss, its error and its terms are asked for in turn."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from ikl.backends.base import SWEEP
from ikl.backends.layout import Family

BUDGET = 1 << 27  # bytes


class Sized(Protocol):
    """What knows the memory that it takes."""

    @property
    def nbytes(self) -> int: ...


B = TypeVar("B", bound=Sized)


class Kept(Generic[B]):
    """Each family's batch and its place there, within the budget."""

    def __init__(self) -> None:
        self._places: dict[Family, tuple[B, int]] = {}
        self._held = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Kept, ()  # batches are quicker to fit again than to send

    def __call__(
        self, families: Sequence[Family], fit: Callable[[list[Family]], Iterable[tuple[Sequence[int], B]]]
    ) -> Iterator[tuple[list[int], B, list[int]]]:
        """Batches that hold the families, with their places in the list and there.

        `fit` makes batches of the new ones, each with its families' places among those.
        """
        earlier: dict[int, list[int]] = defaultdict(list)
        new: dict[Family, list[int]] = defaultdict(list)
        found = list(map(self._places.get, families))
        for at, place in enumerate(found):
            (earlier[id(place[0])] if place else new[families[at]]).append(at)
        for asked in earlier.values():
            batches, places = zip(*filter(None, map(found.__getitem__, asked)))
            yield asked, batches[0], list(places)
        if self._held > BUDGET and 2 * len(new) > len(families) > SWEEP:  # another sweep has begun
            self._places, self._held = {}, 0
        distinct = list(new)
        for members, batch in fit(distinct) if new else ():
            inside = {distinct[at]: (batch, place) for place, at in enumerate(members)}
            self._held += batch.nbytes
            if self._held <= BUDGET:
                self._places |= inside
            asked = [at for family in inside for at in new[family]]
            yield asked, batch, [inside[families[at]][1] for at in asked]
