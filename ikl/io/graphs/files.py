"""Graph files."""

from pathlib import Path

from ikl.io import sheets
from ikl.io.graphs.draft import Draft, Options
from ikl.io.graphs.edges import from_edges, header_columns


def from_file(path: Path, options: Options) -> Draft:
    cells = sheets.read_cells(path)
    return (
        from_edges(cells[1:], options, cells[0]) if header_columns(cells[0]) else from_edges(cells, options)
    )
