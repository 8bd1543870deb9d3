"""Plots ratio against bound, for the predictor and its peers."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator
from plot import FAINT, OURS, PEERS
from predictor_report import PLAIN, PREDICTOR, by_kind, ratios
from results import SHARES, Results, power_of_ten

TITLES = {"resolved": "Resolved fields", "real": "Real floats"}
STYLES: dict[str, dict[str, Any]] = {
    PREDICTOR: {"color": OURS, "marker": "o", "linewidth": 2.2, "zorder": 3},
    "SZ3": {"color": PEERS, "marker": "s"},
    "SZ3, one chunk": {"color": PEERS, "marker": "s", "linestyle": ":", "markerfacecolor": "white"},
    PLAIN: {"color": OURS, "marker": "o", "linestyle": "--", "markerfacecolor": "white"},
    "zfp": {"color": FAINT, "marker": "^"},
}


def panel(axes: Any, results: Results, kind: str) -> None:
    for codec, style in STYLES.items():
        parts = {share: by_kind(results, ratios(results, codec, share)).get(kind) for share in SHARES}
        if points := {share: series.mean for share, series in parts.items() if series}:
            axes.plot(list(points), list(points.values()), label=codec, markersize=5, **style)
    axes.set_title(TITLES[kind], loc="left", weight="bold")
    axes.set(xscale="log", yscale="log", xlabel="Bound, as a share of the range")
    axes.set_xticks(SHARES, map(power_of_ten, SHARES))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="minor", left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eceef1")


def draw(results: Results, path: Path) -> None:
    measured = {kind for share in SHARES for kind in by_kind(results, ratios(results, PREDICTOR, share))}
    if not (kinds := [kind for kind in TITLES if kind in measured]):
        return
    # Text that stays text keeps the file small, and the salt makes the file the same in each run.
    settings = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "", "font.sans-serif": "DejaVu Sans"}
    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        figure = Figure(figsize=(4 * len(kinds), 3.2), layout="constrained")
        all_axes = figure.subplots(1, len(kinds), sharey=True, squeeze=False).ravel()
        for axes, kind in zip(all_axes, kinds, strict=True):
            panel(axes, results, kind)
        all_axes[0].set_ylabel("Compression ratio")
        all_axes[0].legend(frameon=False)
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
