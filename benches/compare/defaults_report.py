"""The tables of what default settings give: how long a step holds a solver, and the cliffs."""

from collections.abc import Iterator

from cells import Row, least, mean, mebibytes, number, on, table, with_spread
from results import HELD_TIMES, MODES, Results, Series, fastest

# These targets are for an H100, at the default sizes. They hold for both languages, unless they name one.
HELD_TARGETS = {
    "one block": "600 GB/s",
    "boxes of 32, from C": "250 GB/s",
    "boxes of 16, from C": "80 GB/s",
    "boxes of 32, from Python": "4 µs a box",
    "boxes of 16, from Python": "4 µs a box",
    "small step, from C": "80 µs a step",
    "transposed": "300 GB/s",
    "particles": "400 GB/s",
    "host array": "15 GB/s",
    "large step": "1.3 times the copy",
}
# The targets against ADIOS2 are for this many ranks.
TARGET_RANKS = 16


def held_rows(results: Results) -> Iterator[Row]:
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
            next((target for row, target in HELD_TARGETS.items() if name.startswith(row)), ""),
            mebibytes(series["bytes"]),
            with_spread(series["held"]),
            *map(number, times.values()),
            number(times["held"] / boxes) if boxes > 1 else "",
            mean(series["copy"].over(series["step"])),
            mean(series["ratio"]),
        ]


def cliff_rows(results: Results) -> Iterator[Row]:
    for name in results.names("cliffs"):
        case = results.case("cliffs", name)
        series = case.series
        if case.fault:
            yield [name, case.fault]
            continue
        yield [
            name,
            f"{series['small size'].mean:,.0f}",
            *(mean(series[f"{size} seconds"]) for size in ("small", "large")),
            *(
                mean(series[f"large {key}"].over(series[f"small {key}"]))
                for key in ("seconds", "CPU seconds")
            ),
            mean(series["large over raw"]),
            case.reference,
            *(
                mean(series[f"large {key}"].over(series[f"reference {key}"]))
                for key in ("seconds", "over raw")
            ),
        ]


def comparisons(results: Results) -> Iterator[tuple[str, float | None, Series]]:
    """Gives each comparison with a peer, its target, and the quotients of the rates."""
    encoder = results.encoder("gpuwrite, with statistics, default memory")
    yield "Encoder, over nvCOMP ANS", 1.25, encoder.over(results.encoder("nvCOMP ANS"))
    names = results.names("peers")
    for ranks in results.rank_counts:
        plain = results.writer("peers", "ADIOS2 BP5", ranks, "unsynced")
        best = fastest(results.writer("peers", n, ranks, "synced") for n in names if n.startswith("ADIOS2"))
        for name in (name for name in names if ", from " in name):
            unsynced, synced = (results.writer("peers", name, ranks, mode) for mode in MODES)
            targets = (2 if "each rank" in name else 1, 1.55) if ranks == TARGET_RANKS else (None, None)
            yield f"{name}, {on(ranks)}, unsynced, over uncompressed BP5", targets[0], unsynced.over(plain)
            yield f"{name}, {on(ranks)}, synced, over BP5's best", targets[1], synced.over(best)


def comparison_rows(results: Results) -> Iterator[Row]:
    for name, target, series in comparisons(results):
        if series:
            yield [name, number(target) if target else "", mean(series), least(series)]


def tables(results: Results) -> Iterator[str]:
    times = ["Call, µs", "Held, µs", "Whole step, µs", "Held for a box, µs"]
    columns = ["Step", "Target", "MiB", "Held, GB/s", *times, "Step over a copy to pinned memory", "Ratio"]
    yield table("How long a step holds the solver, with default settings", columns, held_rows(results))
    growth = ["Seconds", "At ten times the count", "Growth", "Growth of CPU time"]
    columns = ["Case", "Count", *growth, "File over raw", "Reference", "Time over it", "File over it"]
    title = "Cliffs: the targets are a growth of 12, twice h5py's time, and 1.1 times the file of one call"
    yield table(title, columns, cliff_rows(results))
    columns = ["What", "Target", "Mean", "Worst array"]
    yield table("Against the peers, with default settings", columns, comparison_rows(results))
