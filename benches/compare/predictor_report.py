"""The predictor's tables of ratios, of reading and of the write call, and how it compares with its peers."""

from collections.abc import Iterator

from cells import Row, least, mean, mebibytes, number, on, table, with_spread
from results import MAIN_SHARE, MODES, SHARES, Results, Series, at

PREDICTOR, PLAIN = "gpuwrite, predictor", "gpuwrite"
CODECS = (PREDICTOR, PLAIN, "SZ3", "SZ3, one chunk", "zfp")
RATES = {
    "predictor call": "The write call, on the resolved fields",
    "predictor decoder": "The GPU decoder's kernels, on the resolved fields",
    "predictor read": "From the page cache to the device, on the resolved fields",
    "predictor plugin": "h5py's read on one core, on all floats",
}


def ratios(results: Results, codec: str, share: float) -> Series:
    """A share of 0 means no loss."""
    section, name = ("predictor ratios", at(codec, share)) if share else ("predictor lossless", codec)
    return results.case(section, name).series["ratio"]


def by_kind(results: Results, series: Series) -> dict[str, Series]:
    """Splits a series into the resolved fields and the real arrays. It is also given whole if it has both."""
    real = set(series.values) - results.resolved
    kinds = {"resolved": series.among(results.resolved), "real": series.among(real)}
    return (
        {**kinds, "both": series} if all(kinds.values()) else {k: part for k, part in kinds.items() if part}
    )


def largest_error(series: Series) -> str:
    return f"{max(map(max, series.values.values())):.3f}" if series else ""


def ratio_rows(results: Results) -> Iterator[Row]:
    for section in "predictor ratios", "predictor lossless":
        for name in results.names(section):
            case = results.case(section, name)
            kinds = by_kind(results, case.series["ratio"])
            figures = [mean(kinds.get(kind, Series())) for kind in ("resolved", "real", "both")]
            label = name if section == "predictor ratios" else f"{name}, lossless"
            yield [label, *([case.fault] if case.fault else [*figures, largest_error(case.series["error"])])]


def array_rows(results: Results) -> Iterator[Row]:
    for share in (*SHARES, 0):
        columns = [ratios(results, codec, share).medians for codec in CODECS]
        for array in sorted({array for column in columns for array in column}):
            figures = [number(column[array]) if array in column else "" for column in columns]
            yield [at(array, share) if share else f"{array}, lossless", *figures]


def rate_rows(results: Results, section: str) -> Iterator[Row]:
    for name in results.names(section):
        case = results.case(section, name)
        rates, ratio, error, size = (case.series[key] for key in ("seconds", "ratio", "error", "bytes"))
        figures = [with_spread(rates), least(rates), mean(ratio), largest_error(error), mebibytes(size)]
        yield [name, *([case.fault] if case.fault else figures)]


def comparisons(results: Results) -> Iterator[tuple[str, Series]]:
    """Gives the predictor's figures as multiples of its peers'."""
    for share in SHARES:
        for peer in CODECS[1:]:
            gain = ratios(results, PREDICTOR, share).over(ratios(results, peer, share))
            for kind, series in by_kind(results, gain).items():
                yield f"{at('Ratio', share)}, {kind}, over {peer}", series
    lossless_gain = ratios(results, PREDICTOR, 0).over(ratios(results, PLAIN, 0))
    for kind, series in by_kind(results, lossless_gain).items():
        yield f"Ratio, lossless, {kind}, over {PLAIN}", series

    plugin = results.case("predictor plugin", "The plugin").series["seconds"]
    for peer in "the same values", "the same bound":
        deflate = results.case("predictor plugin", f"Deflate, {peer}").series["seconds"]
        yield f"The plugin's read, over deflate with {peer}", plugin.over(deflate)

    for ranks in results.rank_counts:
        for mode in MODES:
            ours = results.writer("predictor files", f"{PREDICTOR}, abs_error", ranks, mode)
            for peer in f"{PLAIN}, abs_error", "ADIOS2 BP5, zfp":
                theirs = results.writer("predictor files", peer, ranks, mode)
                yield f"To a closed file, {on(ranks)}, {mode}, over {peer}", ours.over(theirs)


def tables(results: Results) -> list[str]:
    error = "Largest error / bound"
    rate_columns = ["Case", "GB/s", "Slowest array", "Ratio", error, "MiB"]
    gains = (
        [name, f"{series.mean:.3f}", f"{min(series.medians.values()):.3f}"]
        for name, series in comparisons(results)
        if series
    )
    return [
        table("The predictor's ratios", ["Codec", "Resolved", "Real", "Both", error], ratio_rows(results)),
        *(
            table(at(title, MAIN_SHARE), rate_columns, rate_rows(results, section))
            for section, title in RATES.items()
        ),
        table("The predictor, compared", ["What", "Mean", "Worst array"], gains),
        table("The predictor's ratios, by array", ["Array", *CODECS], array_rows(results)),
    ]
