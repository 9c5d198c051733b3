"""Other libraries' graph objects. They are told by their attributes, so no library is imported."""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.ensemble import Ensemble
from ikl.core.errors import IKLError, UnscorableGraph
from ikl.core.graph import ARROW, TAIL, Graph
from ikl.io.graphs.dot import from_dot
from ikl.io.graphs.draft import Draft, GraphSettings, check_edges, from_graph, made_up
from ikl.io.graphs.edges import add_edge, from_edges
from ikl.io.graphs.markup import from_igraph, from_mapping
from ikl.io.graphs.matrix import aligned, from_matrix, is_matrix
from ikl.io.graphs.tables import by_row_names
from ikl.io.graphs.words import header_columns


def is_networkx(obj: Any) -> bool:
    """Whether this is a networkx graph. Nobody holds one unless networkx is loaded."""
    return "networkx" in sys.modules and isinstance(obj, sys.modules["networkx"].Graph)


def quick_dag(obj: Any) -> Graph | None:
    """Our own graph or a networkx DAG, by the shortest way. None for anything that needs a closer look."""
    if isinstance(obj, Graph):
        return None if obj.has_cycle else obj
    if not is_networkx(obj) or not obj.is_directed() or obj.is_multigraph() or getattr(obj, "latents", ()):
        return None
    try:
        # The public `pred` wraps every node's dict in a view, which doubles the time of a sweep.
        return Graph.from_parents(obj._pred)
    except UnscorableGraph:
        return None


def from_object(obj: Any, options: GraphSettings) -> Draft:
    """The edges of anything in memory but text."""
    if type(obj) is np.ndarray:  # gCastle's subclass says what its rows mean
        return _from_array(obj, options)
    if isinstance(obj, Graph):
        return from_graph(obj, options)
    if isinstance(obj, Ensemble):
        raise IKLError("This takes one graph or model. Pass a member of the ensemble, such as .graphs[0].")
    if is_networkx(obj):
        return _from_networkx(obj, options)
    if isinstance(obj, pd.DataFrame):
        return _from_frame(obj, options)
    if isinstance(obj, Mapping):
        found = obj.get("G")  # causal-learn's GES gives a record
        return from_object(found, options) if hasattr(found, "get_node_names") else from_mapping(obj, options)
    if (draft_of_tool := _from_tool(obj, options)) is not None:
        return draft_of_tool
    if _library(obj) == "polars" and hasattr(obj, "columns"):
        return _from_frame(pd.DataFrame(obj.to_dict(as_series=False)), options)
    if hasattr(obj, "toarray"):
        return from_matrix(obj.toarray(), options)
    if hasattr(obj, "__array__"):
        return _from_array(np.asarray(obj.detach().cpu() if hasattr(obj, "detach") else obj), options)
    if isinstance(obj, Iterable) and not isinstance(obj, bytes):
        return _from_list(list(obj), options)
    raise IKLError(
        f"A {type(obj).__name__} is not a graph. Pass a path, a list of (cause, effect) pairs, a matrix, "
        "or the result of networkx, pgmpy, causal-learn, gCastle and the like. A learner must be fitted first."
    )


def _library(obj: Any) -> str:
    return type(obj).__module__.partition(".")[0]


def _from_tool(obj: Any, options: GraphSettings) -> Draft | None:
    """A discovery tool's result, whose type settles what the rows mean."""
    if hasattr(obj, "get_node_names") and hasattr(obj, "graph"):  # causal-learn
        names = obj.get_node_names()
        draft = from_matrix(obj.graph, options, names, "endpoints")
        draft.unnamed = made_up(names)
        return draft
    bare = _library(obj) == "castle" and isinstance(obj, np.ndarray)
    if (matrix := obj if bare else getattr(obj, "causal_matrix", None)) is not None:  # gCastle
        weights = matrix if options.threshold is None else getattr(obj, "weight_causal_matrix", matrix)
        return from_matrix(weights, options, getattr(matrix, "columns", None), "cause")
    if hasattr(network := getattr(obj, "model", obj), "fc1_to_adj") and network.fc1_to_adj().any():
        # DagmaNonlinear keeps neither its result nor its w_threshold.
        usual = options.threshold is None
        draft = from_matrix(
            network.fc1_to_adj(), replace(options, threshold=0.3) if usual else options, rows="cause"
        )
        draft.notes += ["The threshold is 0.3, as in DAGMA's fit by default."] * usual
        return draft
    if _library(obj) == "igraph":
        return from_igraph(obj, options)
    if hasattr(obj, "toDot"):  # pyAgrum, whose bare DAG puts each id before the name
        return from_dot(re.sub(r'label="\(\d+\) ', 'label="', obj.toDot()), options)
    if (matrix := getattr(obj, "W_est", None)) is not None:  # DAGMA
        return from_matrix(matrix, options, rows="cause")
    for attribute in ("causal_graph_", "G", "graph"):  # pgmpy's learners, causal-learn's PC, models
        inner = getattr(obj, attribute, None)
        if inner is not None and inner is not obj:
            return from_object(inner, options)
    lingam = "lingam" in type(obj).__module__.lower() or hasattr(obj, "causal_order_")
    if (matrix := getattr(obj, "adjacency_matrix_", None)) is not None and lingam:
        hidden = np.isnan(matrix)  # RCD and ParceLiNGAM mark a hidden common cause so
        draft = from_matrix(np.where(hidden, 0, matrix), options, rows="effect")
        for i, j in np.argwhere(np.triu(hidden | hidden.T, 1)).tolist():
            draft.add(i, j, (ARROW, ARROW))
        return draft
    return None if matrix is None else from_object(matrix, options)


def _from_networkx(graph: Any, options: GraphSettings) -> Draft:
    check_edges(graph.number_of_edges())
    draft = Draft(options, graph.graph.get("both_ways", "undirected"), nodes=dict.fromkeys(graph))
    draft.latent = [node for node in graph if node in getattr(graph, "latents", ())]  # pgmpy
    for a, b, data in graph.edges(data=True):
        ends = (TAIL, ARROW if graph.is_directed() else TAIL)
        add_edge(draft, a, b, [data["marks"][n] for n in (a, b)] if "marks" in data else ends, data)  # a MAG
    return draft


def _from_frame(frame: pd.DataFrame, options: GraphSettings) -> Draft:
    header = frame.columns.tolist()
    numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    if header_columns(header) is None or frame.index.tolist() == header:
        if len(header) > len(frame) and (draft := by_row_names(header, frame.to_numpy().tolist(), options)):
            return draft
        named = set(frame.index) == set(header) and header != list(range(len(header)))
        if len(header) == len(frame) and (named or (numeric and is_matrix(frame.to_numpy(float)))):
            values = frame.to_numpy(float, na_value=np.nan) if numeric else frame.to_numpy()
            return from_matrix(aligned(values, frame.index.tolist(), header), options, header)
    cells = frame.astype(object).where(frame.notna(), "")
    return from_edges(cells.to_numpy().tolist(), options, header)


def _from_array(array: np.ndarray, options: GraphSettings) -> Draft:
    if array.ndim == 2 and array.shape[1] in (2, 3):
        square = array.shape[0] == array.shape[1] and array.dtype.kind in "biuf"
        if not square or not is_matrix(array.astype(float)):
            return from_edges(array.tolist(), options)
    return from_matrix(array, options)


def _from_list(items: list[Any], options: GraphSettings) -> Draft:
    if len(items) == 2 and hasattr(items[0], "get_node_names"):  # causal-learn's FCI gives (graph, edges)
        return from_object(items[0], options)
    check_edges(len(items))
    if items and all(isinstance(item, Mapping) for item in items):
        return from_mapping({"edges": items}, options)
    for item in items:
        if isinstance(item, str | bytes | set | frozenset | Mapping) or not isinstance(item, Iterable):
            raise IKLError(f"Each edge must be a (cause, effect) pair, not {str(item)[:60]!r}.")
    rows = [list(item) for item in items]
    pairs = len(rows) == 2 and isinstance(items[0], tuple) and options.rows is None
    if rows and not pairs and all(len(row) == len(rows) for row in rows):
        numeric = all(isinstance(cell, int | float | np.number | np.bool_) for row in rows for cell in row)
        if numeric and is_matrix(np.array(rows, float)):
            return from_matrix(rows, options)
    return from_edges(rows, options)
