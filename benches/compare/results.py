"""The lines of results.jsonl, gathered by case."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Container, Iterable
from statistics import geometric_mean, median
from typing import Any

# These are the keys under which a record may have times.
MODES = ("unsynced", "synced")
# These are the times of a write call, of that call until the device is idle, and of the whole step.
HELD_TIMES = ("call", "held", "step")
TIMES = ("seconds", *MODES, *HELD_TIMES, "copy")
# These are the bounds of the predictor's ratios, as shares of an array's range, and the bound of its speeds.
SHARES, MAIN_SHARE = (1e-2, 1e-3, 1e-4), 1e-3


def power_of_ten(share: float) -> str:
    return "10" + str(round(math.log10(share))).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def at(name: str, share: float) -> str:
    return f"{name}, at 1e{round(math.log10(share))}"


@dataclasses.dataclass
class Series:
    """Measurements of one thing, by array."""

    values: dict[str, list[float]] = dataclasses.field(default_factory=lambda: defaultdict(list))

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def medians(self) -> dict[str, float]:
        return {array: median(values) for array, values in self.values.items()}

    @property
    def mean(self) -> float:
        return geometric_mean(self.medians.values())

    @property
    def spread(self) -> float | None:
        """Returns the median, over the arrays, of half the range of the repeats divided by their median."""
        spreads = [(max(v) - min(v)) / median(v) / 2 for v in self.values.values() if len(v) > 1]
        return median(spreads) if spreads else None

    def among(self, arrays: Container[str]) -> "Series":
        return Series({array: values for array, values in self.values.items() if array in arrays})

    def over(self, other: "Series") -> "Series":
        """Divides by `other` for the arrays that both have, or for all if `other` is not by array."""
        below = other.medians
        pairs = {array: (value, below.get(array, below.get(""))) for array, value in self.medians.items()}
        return Series({array: [value / by] for array, (value, by) in pairs.items() if by})


def fastest(all_series: Iterable[Series]) -> Series:
    return max(filter(None, all_series), key=lambda series: series.mean, default=Series())


@dataclasses.dataclass
class Case:
    """`series` has "ratio", "bytes", "error" as a share of the bound, and GB/s under each of TIMES.

    It also has a record's "figures", as they are. `reference` names what a cliff is compared with.
    """

    series: dict[str, Series] = dataclasses.field(default_factory=lambda: defaultdict(Series))
    fault: str = ""
    reference: str = ""


class Results:
    def __init__(self, records: Iterable[dict[str, Any]]) -> None:
        self.machine: dict[str, Any] = {}
        self.cases: dict[tuple[str, str, int], Case] = defaultdict(Case)
        self.resolved: set[str] = set()
        self.has_failures = False
        for record in records:
            self._add(record)

    def _add(self, record: dict[str, Any]) -> None:
        if "machine" in record:
            self.machine |= record["machine"]
            self.resolved |= set(record.get("resolved", []))
            return
        case = self.cases[record["section"], record["case"], record["ranks"]]
        self.has_failures |= "failed" in record
        for kind in {"missing", "failed"} & set(record):
            case.fault = f"{kind}: {record[kind]}"
        array = record.get("array", "") if record.get("compresses", True) else ""
        for key in ("ratio", "bytes", "error"):
            if record.get(key) is not None:
                case.series[key].values[array].append(record[key])
        for key, value in record.get("figures", {}).items():
            case.series[key].values[array].append(value)
        case.reference = record.get("reference") or ""
        for key in TIMES:
            for seconds in filter(None, record.get(key, [])):
                case.series[key].values[array].append(record["bytes"] / seconds / 1e9)

    def names(self, section: str) -> list[str]:
        return list(dict.fromkeys(name for kind, name, _ in self.cases if kind == section))

    @property
    def rank_counts(self) -> list[int]:
        return sorted({ranks for section, _, ranks in self.cases if section != "encoders"})

    def case(self, section: str, name: str, ranks: int = 1) -> Case:
        return self.cases.get((section, name, ranks), Case())

    def encoder(self, name: str, key: str = "seconds") -> Series:
        return self.case("encoders", name).series[key]

    def writer(self, section: str, name: str, ranks: int, key: str) -> Series:
        return self.case(section, name, ranks).series[key]
