"""The table of how long a step holds a solver."""

from collections.abc import Iterator

from cells import Row, mean, mebibytes, number, table, with_spread
from results import HELD_TIMES, Results


def rows(results: Results) -> Iterator[Row]:
    for name in results.names("held"):
        case = results.case("held", name)
        series = case.series
        if case.fault:
            yield [name, case.fault]
            continue
        times = {key: series["bytes"].mean / series[key].mean / 1e3 for key in HELD_TIMES}
        boxes = series["boxes"].mean
        yield [
            name,
            mebibytes(series["bytes"]),
            with_spread(series["held"]),
            *map(number, times.values()),
            number(times["held"] / boxes) if boxes > 1 else "",
            mean(series["copy"].over(series["step"])),
            mean(series["ratio"]),
        ]


def held_table(results: Results) -> str:
    times = ["Call, µs", "Held, µs", "Whole step, µs", "Held for a box, µs"]
    columns = ["Step", "MiB", "Held, GB/s", *times, "Step over a copy to pinned memory", "Ratio"]
    return table("How long a step holds the solver, with default settings", columns, rows(results))
