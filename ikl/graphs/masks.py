"""Sets of numbered nodes as bit masks, and a DAG's relatives in that form."""

from collections.abc import Iterable, Sequence

from ikl.core.graph import Graph


def as_mask(nodes: Iterable[int]) -> int:
    """Nodes as a set."""
    mask = 0
    for v in nodes:
        mask |= 1 << v
    return mask


def elements(mask: int) -> list[int]:
    """The nodes of a set, in order."""
    found = []
    while mask:
        found.append(last := mask.bit_length() - 1)
        mask ^= 1 << last
    return found[::-1]


class MaskedDag:
    """A DAG on 0, 1, ... with each node's `parents` and `ancestors` as masks. A node is its own ancestor."""

    def __init__(self, parents: Sequence[Sequence[int]]) -> None:
        self.order: list[int] = list(Graph.from_parents(dict(enumerate(parents))).order)  # type: ignore[arg-type]
        self.parents = list(map(as_mask, parents))
        self.ancestors = [1 << v for v in range(len(parents))]
        self.descendants = self.ancestors.copy()
        for v, u in zip(self.order, reversed(self.order)):
            for parent in parents[v]:
                self.ancestors[v] |= self.ancestors[parent]
            for parent in parents[u]:
                self.descendants[parent] |= self.descendants[u]

    def screens(self, node: int, given: int) -> bool:
        """Whether P(node | given) is the node's mechanism: `given` holds its parents and no descendant."""
        return not (self.parents[node] & ~given or self.descendants[node] & given)
