"""Telling a fact about a cell, such as its library size or its well, from the genes beside it."""

import re

import numpy as np

from ikl.core.names import Name

# What scanpy, Seurat and common usage call them, with punctuation taken out. None is a gene's symbol.
NAMES = re.compile(
    r"(log1p|log10|log2|log)?("
    r"(seq|sequencing|read)?depth|lib(rary)?size|sizefactors?|(n|num|total)(counts?|umis?|reads|genes?|features?)"
    r"|umi(s|counts?)?|n(count|feature)(rna|sct|adt|hto)|ngenesbycounts|totalcounts(mt|mito|ribo|hb)"
    r"|(pct|percent)(counts)?(mt|mito|ribo|hb|intop\d+genes)|(s|g2m|doublet)score|n(guides|perts)"
    r"|(batch|lane|plate|well|replicate|gemgroup|donor|sample)(id)?|leiden|louvain|(seurat)?clusters?"
    r")"
)
FEWEST_GENES = 10  # among fewer, one gene can well outweigh the rest


def names_a_fact(name: Name) -> bool:
    """Whether a column is called as such facts are."""
    return bool(NAMES.fullmatch(re.sub(r"[\W_]", "", str(name).lower())))


def outsized_facts(counts: np.ndarray) -> np.ndarray:
    """Which columns would swamp a total of these counts, and do not behave as genes. Smaller ones do no harm."""
    squares, facts = (counts**2).mean(0), np.zeros(counts.shape[1], bool)
    order = np.argsort(-squares, kind="stable")
    below = np.cumsum(squares[order[::-1]])[::-1] - squares[order]
    swamping = np.flatnonzero((squares[order] > below / 2)[: np.count_nonzero(squares) // FEWEST_GENES])
    if len(swamping):
        suspects, others = np.split(order, [swamping[-1] + 1])
        total = counts[:, others].sum(1)
        facts[suspects] = [not _like_a_gene(counts[:, column], total) for column in suspects]
    return facts


def _like_a_gene(column: np.ndarray, total: np.ndarray) -> bool:
    """A gene stays below the others' total, grows in proportion to it, and keeps a Poisson's noise given it."""
    slope = np.cov(column, total, bias=True)[0, 1] / (total.var() or 1)
    share, noise = column.mean() / total.mean(), np.var(column - slope * total)
    return bool(share < 1 and slope > share / 2 and noise > column.mean() / 2)
