"""What names and attributes say of a dataset's values. `src/job/convert/meaning.rs` has the same rules."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# These name datasets that describe the domain, in the CF conventions and UGRID.
_NAMING = [
    "coordinates",
    "bounds",
    "climatology",
    "formula_terms",
    "cell_measures",
    "node_coordinates",
    "edge_coordinates",
    "face_coordinates",
    "grid_mapping",
]
_STANDARD_NAMES = {
    "time",
    "latitude",
    "longitude",
    "grid_latitude",
    "grid_longitude",
    "projection_x_coordinate",
    "projection_y_coordinate",
    "forecast_reference_time",
}
_UNITS_OF_POSITION = re.compile(r"degrees?_*(north|east|N|E)|.* since .*")
_BITS = ["quantization_nsb", "_QuantizeBitRoundNumberOfSignificantBits"]
_ABSOLUTE = "quantization_maximum_absolute_error"
_RECORDS = {
    *_BITS,
    _ABSOLUTE,
    "quantization",
    "quantization_nsd",
    "_QuantizeBitGroomNumberOfSignificantDigits",
    "_QuantizeGranularBitRoundNumberOfSignificantDigits",
}


class Labels(NamedTuple):
    """Of a dataset or a group."""

    # Where the names in them are looked for first.
    group: str
    dims: Sequence[str | None]
    attributes: Mapping[str, Any]


def numbers(attributes: Mapping[str, Any], *names: str) -> set[float]:
    """The finite ones."""
    lists = (np.ravel(attributes.get(name, [])) for name in names)
    return {float(x) for some in lists if some.dtype.kind in "iuf" for x in some if np.isfinite(x)}


def _texts(attributes: Mapping[str, Any], *names: str) -> list[str]:
    items = (item for name in names for item in np.array(attributes.get(name), object).flat)
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)
    return [text.strip() for text in texts if isinstance(text, str)]


def _says_it_is_coordinate(path: str, attributes: Mapping[str, Any]) -> bool:
    return (
        "axis" in attributes
        or not _STANDARD_NAMES.isdisjoint(_texts(attributes, "standard_name"))
        or any(map(_UNITS_OF_POSITION.fullmatch, _texts(attributes, "units")))
        or "/Geolocation Fields/" in path
    )


def _named_by(labels: Labels) -> Iterator[str]:
    yield from filter(None, labels.dims)
    for text in _texts(labels.attributes, *_NAMING):
        yield from (word for word in text.split() if not word.endswith(":"))
    # NeXus lists a plot's axes, in its older form within one text.
    for text in _texts(labels.attributes, "axes"):
        yield from re.split("[:,]", text)


def _candidates(group: str, name: str) -> list[str]:
    """What a name may mean by CF's rules, the nearest first."""
    if "/" in name:
        return [posixpath.normpath(posixpath.join("/", group, name)).lstrip("/")]
    parts = group.split("/")
    return [posixpath.join("", *parts[:depth], name) for depth in range(len(parts), -1, -1)]


def coordinates(objects: Mapping[str, Labels]) -> set[str]:
    """The paths of those that describe the domain, and so are not to be rounded."""
    found = {path for path, labels in objects.items() if _says_it_is_coordinate(path, labels.attributes)}
    for labels in objects.values():
        for name in _named_by(labels):
            found.update([path for path in _candidates(labels.group, name) if path in objects][:1])
    return found


def after_rounding(
    attributes: Mapping[str, Any], keep_bits: int | None, abs_error: float | None
) -> dict[str, Any]:
    """Without the record of an earlier rounding, unless that was coarser by the same method.

    The library records the new one, which leaves such values as they are.
    """
    if keep_bits is None and abs_error is None:
        return dict(attributes)
    kept = {name: value for name, value in attributes.items() if name not in _RECORDS}
    if keep_bits is not None and (bits := min(numbers(attributes, *_BITS), default=keep_bits)) < keep_bits:
        kept.update(dict.fromkeys(_BITS, np.int32(bits)))
    if abs_error is not None and (error := max(numbers(attributes, _ABSOLUTE), default=0)) > abs_error:
        kept[_ABSOLUTE] = error
    return kept
