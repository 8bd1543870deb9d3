"""Plots ratio against speed, for the encoders and for writing from the device to a closed file."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image
from results import Results, Series

OURS, PEERS, FAINT = "#c2410c", "#1e4f8a", "#6b7280"
# Our other cases are these two on other shapes or with rounding, and would only crowd the plot.
OUR_ENCODERS = ("gpuwrite", "gpuwrite, high effort")
# These are the offsets of a label from its point, with the best first.
PLACES = [
    (x * far, y * far)
    for far in (1, 2.4, 3.8)
    for x, y in ((6, 0), (-6, 0), (0, 6), (0, -6), (5, 5), (-5, 5), (5, -5), (-5, -5))
]


class Point(NamedTuple):
    name: str
    rate: Series
    ratio: Series


def label(axes: Any, points: list[Point]) -> None:
    """Labels the points. Each label takes the first place where it covers nothing."""
    taken = [mark.get_window_extent() for mark in axes.lines if mark.get_marker() == "o"]
    taken += [text.get_window_extent() for text in axes.texts]
    frame = axes.get_window_extent()
    for name, rate, ratio in points:
        is_ours = name.startswith("gpuwrite")
        for index, (x, y) in enumerate([*PLACES, PLACES[0]]):
            style = {
                "ha": "left" if x > 0 else "right" if x < 0 else "center",
                "va": "bottom" if y > 0 else "top" if y < 0 else "center",
                "color": OURS if is_ours else "#111827",
                "weight": "bold" if is_ours else "normal",
            }
            text = axes.annotate(name, (rate.mean, ratio.mean), (x, y), textcoords="offset points", **style)
            box = text.get_window_extent()
            fits = frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken)
            if fits or index == len(PLACES):
                taken.append(box)
                break
            text.remove()


def panel(axes: Any, title: str, points: list[Point], zlib: Series) -> None:
    axes.set_title(title, loc="left", weight="bold")
    axes.set(xscale="log", xlabel="GB/s of uncompressed data", ylabel="Compression ratio")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eceef1")
    axes.margins(0.12, 0.1)
    for name, rate, ratio in points:
        colour, size = (OURS, 7) if name.startswith("gpuwrite") else (PEERS, 5)
        axes.plot(rate.mean, ratio.mean, "o", color=colour, markersize=size)
    if zlib:
        axes.axhline(zlib.mean, color=FAINT, linestyle=":", linewidth=1, zorder=1)
        place = axes.get_yaxis_transform()
        axes.text(0.01, zlib.mean, "zlib 9", transform=place, color=FAINT, va="bottom")


def draw(results: Results, path: Path) -> None:
    names = [name for name in results.names("encoders") if name in OUR_ENCODERS or name.startswith("nvCOMP")]
    encoders = [Point(name, results.encoder(name), results.encoder(name, "ratio")) for name in names]
    panels = {"Encoding on the GPU": encoders}
    source = "GPU" if results.machine.get("gpu") else "Host"
    sections = {name: section for section in ("deflate", "peers") for name in results.names(section)}
    for ranks in results.rank_counts:
        panels[f"{source} array to synced file, {ranks} rank{'s' * (ranks > 1)}"] = [
            Point(name, *(results.writer(section, name, ranks, key) for key in ("synced", "ratio")))
            for name, section in sections.items()
        ]
    measured = {title: [p for p in points if p.rate and p.ratio] for title, points in panels.items()}
    if not (panels := {title: points for title, points in measured.items() if points}):
        return
    with matplotlib.rc_context({"font.size": 8.5, "font.family": "sans-serif"}):
        figure = Figure(figsize=(8, 3.1 * len(panels)), dpi=120, layout="constrained")
        all_axes = figure.subplots(len(panels), squeeze=False).ravel()
        for axes, (title, points) in zip(all_axes, panels.items(), strict=True):
            panel(axes, title, points, results.encoder("zlib 9", "ratio"))
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for axes, points in zip(all_axes, panels.values(), strict=True):
            label(axes, points)
        figure.savefig(drawn := io.BytesIO())
    # A palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)
