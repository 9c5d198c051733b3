"""Plots of scores: the leaderboard, and terms by environment and node."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ikl.core.progress import working
from ikl.core.text import with_error
from ikl.report.plots import style
from ikl.report.plots.style import BLUE, FONT, GREY, INK, LITERAL, ORANGE, RAMP, RED, label, widest
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.results.score import Score

CANDIDATES, NODES, ENVIRONMENTS = 40, 50, 40  # the most that stay legible


@working("Drawing")
def plot_leaderboard(board: Leaderboard, ax: Axes | None = None) -> Axes:
    """Each candidate's IKL with its 95% interval, beside its relabelled copies and the empty graph."""
    table = board.table.head(style.fitting(ax, CANDIDATES, 1))
    names, rows = [label(name) for name in table.index], np.arange(len(table))
    ax = style.axes(ax, 5.4 + widest(names) + table["explained"].notna().any(), 1.3 + 0.24 * len(table))
    finite, leading = np.isfinite(table["ikl"].to_numpy(float)), table["tied"].to_numpy(bool)
    chance, handles = table["chance"].to_numpy(bool), []
    sampled = ", 95% interval" * (not board.first.how.exact)
    for chosen, colour, marker, text in [
        (leading, BLUE, "o", "best, or tied with it"),
        (~leading & ~chance, INK, "s", "worse"),
        (chance, RED, "X", "no better than chance"),
    ]:
        if len(part := table[chosen & finite]):
            reach = part["high"] - part["ikl"]
            ax.errorbar(
                part["ikl"], rows[chosen & finite], xerr=reach, fmt=marker, color=colour, ms=5, lw=1.2
            )
            handles.append(Line2D([], [], color=colour, marker=marker, ms=5, ls="", label=text))
    if np.isfinite(copies := [board[name].copies for name in table.index[finite]]).any():
        ax.hlines(rows[finite], table["ikl"][finite], copies, color=GREY, lw=0.6, ls=":", zorder=0)
        look = {"color": GREY, "mfc": "white", "ms": 4.5, "zorder": 1}
        handles += ax.plot(copies, rows[finite], "D", label="its relabelled copies", **look)  # type: ignore[arg-type]
    if np.isfinite(board.first.empty):
        handles.append(
            ax.axvline(board.first.empty, color=ORANGE, ls="--", lw=1.2, label="empty graph", zorder=0)
        )
    for row in rows[~finite]:
        text = "infinite" if table["ikl"].iloc[row] > 0 else "not scored"
        ax.text(0.06, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=FONT, color=GREY)
    ax.axvline(0, color=GREY, lw=0.6, zorder=0)
    ax.set_yticks(rows, names, **LITERAL)
    ax.set_ylim(len(table) - 0.4, -0.6)
    if table["explained"].notna().any():
        shares = ax.secondary_yaxis("right")
        shares.set_yticks(
            rows, list(map(with_error, table["explained"], table["explained_stderr"])), fontsize=FONT
        )
        shares.set_ylabel("explained", fontsize=FONT)
        shares.tick_params(length=0)
        shares.spines[:].set_visible(False)
    bound = ", lower bound" * board.lower_bound
    bound += _compress(ax, table["high"][finite].max(), board.first.empty)
    part_shown = f"; first {len(table)} of {len(board):,}" * (len(table) < len(board))
    ax.set_xlabel(style.caption(ax, f"IKL (nats{bound}{sampled}){part_shown}"))
    style.legend(ax, handles)
    return ax


def _compress(ax: Axes, reach: float, far: float) -> str:
    """Squeeze the axis beyond the candidates if a far baseline would crowd them into a corner."""
    if not 0 < 5 * reach < far < np.inf:
        return ""
    ticks = MaxNLocator(5 if style.room(ax)[0] > 4 else 2).tick_values(0, reach)
    ax.set_xscale("symlog", linthresh=ticks[-1], linscale=3 * np.log10(far / ticks[-1]))
    ax.set_xticks(ticks := [*ticks, float(f"{far:.2g}")], [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    return f", log scale past {ticks[-2]:g}"


def _largest(totals: pd.Series, limit: int) -> np.ndarray:
    """Positions in their own order if all fit, else the largest first."""
    if len(totals) <= limit:
        return np.arange(len(totals))
    return np.argsort(-totals.to_numpy(), kind="stable")[:limit]


@working("Drawing")
def plot_terms(score: Score, ax: Axes | None = None) -> Axes:
    """The terms by environment and node, with targets marked, and each environment's residual."""
    terms, residual = score.terms, score.residual
    rows = _largest(terms.sum(axis=1) + residual, style.fitting(ax, ENVIRONMENTS, 1))
    columns = _largest(terms.sum(), style.fitting(ax, NODES, 0))
    cells = np.column_stack([terms.to_numpy(float)[np.ix_(rows, columns)], residual.to_numpy(float)[rows]])
    down = [label(name) for name in terms.index[rows]]
    across = [*map(label, terms.columns[columns]), "(residual)"]
    side = float(np.clip(5 / max(cells.shape), 0.18, 0.45))
    ax = style.axes(
        ax, 1.4 + widest(down) + max(side * len(across), 2), 0.9 + widest(across) + max(side * len(down), 1.2)
    )
    # Scaled to no less than the noise, so that a graph that fits does not look alarming.
    top = max(cells[np.isfinite(cells)].max(initial=0), 10 * np.nan_to_num(score.stderr), 1e-3)
    colours = colormaps[RAMP].with_extremes(bad="#E4E4E4")
    mesh = ax.pcolormesh(np.minimum(cells, top), cmap=colours, vmin=0, vmax=top, edgecolors="white", lw=0.5)
    handles, source = [], {(env, node): kind for env, node, kind in score.target_table.to_numpy()}
    sources = np.array(
        [[*(source.get((e, v), "") for v in terms.columns[columns]), ""] for e in terms.index[rows]]
    )
    for where, marker, colour, text in [
        (sources == "declared", "x", INK, "target"),
        (sources == "activity", "+", INK, "child of an activity"),
        (sources == "inferred", "o", BLUE, "inferred target"),
        (sources == "implied", "d", GREY, "tied to a target"),
        (np.isnan(cells) & (sources == ""), "_", GREY, "not scored"),
        (np.isinf(cells), "*", BLUE, "infinite"),
    ]:
        if where.any():
            y, x = np.nonzero(where)
            handles += ax.plot(x + 0.5, y + 0.5, marker, color=colour, ms=5, label=text)
    ax.axvline(len(columns), color=INK, lw=1)
    ax.set_xticks(np.arange(len(across)) + 0.5, across, rotation=90, **LITERAL)
    ax.set_yticks(np.arange(len(down)) + 0.5, down, **LITERAL)
    ax.set_ylim(len(down), 0)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    for name, shown, total, axis in [
        ("node", len(columns), terms.shape[1], ax.xaxis),
        ("environment", len(rows), len(terms), ax.yaxis),
    ]:
        axis.set_label_text(name if shown == total else f"the {shown} worst of {total:,} {name}s")
    if handles:
        style.legend(ax, handles)
    style.colour_bar(
        ax, mesh, f"term (nats, {'given model' if score.is_model else score.settings.fit + ' fit'})"
    )
    return ax
