"""Makes tables.md and the plots beside the results: python benches/compare/report.py RESULTS.jsonl"""

import json
import sys
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path

import defaults_report
import predictor_report
from cells import Row, least, mean, mebibytes, number, on, table, with_spread
from results import MAIN_SHARE, MODES, Results, Series, at, fastest

SHAPES = ("2-byte types", "ghost cells, whole planes", "ghost cells, 3-D chunks", "small slab")


def encoder_rows(results: Results) -> Iterator[Row]:
    for name in results.names("encoders"):
        series, fault = (case := results.case("encoders", name)).series, case.fault
        rates = series["seconds"]
        figures = [with_spread(rates), least(rates), mean(series["ratio"]), mebibytes(series["bytes"])]
        yield [name, *([fault] if fault else figures)]


def file_rows(results: Results, section: str) -> Iterator[Row]:
    for name in results.names(section):
        cases = [results.case(section, name, ranks) for ranks in results.rank_counts]
        rates = [case.fault or with_spread(case.series[mode]) for case in cases for mode in MODES]
        ratio = next(filter(None, (mean(case.series["ratio"]) for case in cases)), "")
        sizes = filter(None, (mebibytes(case.series["bytes"]) for case in cases))
        yield [name, *rates, ratio, "; ".join(sizes)]


def encoder_comparisons(results: Results) -> Iterator[tuple[str, Series]]:
    encoder = results.encoder
    for name in results.names("encoders"):
        if name.startswith("nvCOMP ANS"):
            yield f"Encoder, flat, over {name}", encoder("gpuwrite, flat").over(encoder(name))
    for name in SHAPES:
        yield f"Encoder, {name}, over flat", encoder(f"gpuwrite, {name}").over(encoder("gpuwrite, flat"))
    for bits, effort, zlib in product(("", ", 10 bits"), ("", ", high effort"), ("zlib 4", "zlib 9")):
        ratios = encoder(f"gpuwrite{effort}{bits}", "ratio").over(encoder(zlib + bits, "ratio"))
        yield f"Ratio{effort}{bits}, over {zlib}", ratios


def file_comparisons(results: Results, ranks: int) -> Iterator[tuple[str, Series]]:
    def writer(section: str, name: str, key: str) -> Series:
        return results.writer(section, name, ranks, key)

    plain = [other for other in results.names("limits") if other.startswith("Plain")]
    limits = {"to one file": [other for other in plain if "each" not in other]}
    if ranks > 1:
        limits["of any kind"] = plain
    for mode in MODES:
        ours, what = writer("limits", "gpuwrite", mode), f"gpuwrite, {on(ranks)}, {mode}, over"
        stored = ours.over(writer("limits", "gpuwrite", "ratio"))
        for kind, others in limits.items():
            limit = fastest(writer("limits", other, mode) for other in others)
            yield f"{what} ratio x the best plain write {kind}", stored.over(limit)
        yield f"{what} uncompressed parallel HDF5", ours.over(writer("limits", "Parallel HDF5", mode))
    deflate = writer("deflate", "Parallel HDF5, deflate 1", "unsynced")
    for name in "gpuwrite", "gpuwrite, CPU":
        ours = writer("deflate", name, "unsynced")
        yield f"{name}, {on(ranks)}, unsynced, over parallel HDF5 with deflate 1", ours.over(deflate)


def comparison_rows(results: Results) -> Iterator[Row]:
    files = (file_comparisons(results, ranks) for ranks in results.rank_counts)
    for name, series in chain(encoder_comparisons(results), *files):
        if series:
            yield [name, f"{series.mean:.3f}", f"{min(series.medians.values()):.3f}"]


def array_table(results: Results) -> str:
    columns = {
        "Encoder": results.encoder("gpuwrite"),
        "Flat": results.encoder("gpuwrite, flat"),
        "nvCOMP ANS": results.encoder("nvCOMP ANS"),
        "Ratio": results.encoder("gpuwrite", "ratio"),
        "High effort": results.encoder("gpuwrite, high effort", "ratio"),
        "zlib 4": results.encoder("zlib 4", "ratio"),
        "zlib 9": results.encoder("zlib 9", "ratio"),
        **{f"File, {mode}": results.writer("limits", "gpuwrite", 1, mode) for mode in MODES},
    }
    medians = {name: series.medians for name, series in columns.items() if series}
    arrays = sorted({array for column in medians.values() for array in column})
    rows = [[array, *(number(c[array]) if array in c else "" for c in medians.values())] for array in arrays]
    return table("By array, on one rank", ["Array", *medians], rows)


def tables(results: Results) -> str:
    rates = [f"{on(ranks)}, {mode}" for ranks in results.rank_counts for mode in MODES]
    writers = ["Writer", *rates, "Ratio", "MiB"]
    predicted = file_rows(results, "predictor files")
    parts = [
        "; ".join(f"{key}: {value or 'none'}" for key, value in results.machine.items()),
        "Rates are GB/s of uncompressed data: the geometric mean of the arrays' medians, ± half the range of "
        "the median array's repeats.",
        "" if results.machine.get("gpu") else "There is no GPU, so every gpuwrite row is the CPU back end's.",
        *defaults_report.tables(results),
        table("Encoders", ["Encoder", "GB/s", "Slowest array", "Ratio", "MiB"], encoder_rows(results)),
        table("To a closed file, against the limits", writers, file_rows(results, "limits")),
        table("To a closed file, against other libraries", writers, file_rows(results, "peers")),
        table("To a closed file, against HDF5's deflate", writers, file_rows(results, "deflate")),
        table("Compared", ["What", "Mean", "Worst array"], comparison_rows(results)),
        array_table(results),
        table(at("To a closed file, the resolved fields", MAIN_SHARE), writers, predicted),
        *predictor_report.tables(results),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def write(path: Path) -> bool:
    """Writes the tables and the plots, and returns whether every case that could run has worked."""
    results = Results(map(json.loads, path.read_text().splitlines()))
    print(text := tables(results))
    path.with_name("tables.md").write_text(text)
    try:
        import plot
        import predictor_plot
    except ImportError as why:
        print(f"There are no plots: {why}", file=sys.stderr)
    else:
        plot.draw(results, path.with_name("ratio-speed.png"))
        predictor_plot.draw(results, path.with_name("ratio-bound.svg"))
    return not results.has_failures


if __name__ == "__main__":
    sys.exit(not write(Path(sys.argv[1])))
