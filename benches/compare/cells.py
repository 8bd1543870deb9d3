"""Formats figures, and tables of them in Markdown."""

from collections.abc import Iterable
from statistics import median

from results import Series

Row = list[str]


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def mean(series: Series) -> str:
    return number(series.mean) if series else ""


def with_spread(series: Series) -> str:
    return mean(series) + ("" if series.spread is None else f" ±{series.spread:.0%}")


def least(series: Series) -> str:
    return number(min(series.medians.values())) if series else ""


def mebibytes(series: Series) -> str:
    return f"{median(series.medians.values()) / 2**20:,.0f}" if series else ""


def on(ranks: int) -> str:
    return f"{ranks} rank{'s' * (ranks > 1)}"


def table(title: str, columns: Row, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(row + [''] * (len(columns) - len(row)))} |" for row in rows]
    head = [f"## {title}", "", f"| {' | '.join(columns)} |", "|" + " --- |" * len(columns)]
    return "\n".join(head + lines) if lines else ""
