"""Applies CF's rules when `save` or `store` adds to a file, so that the other variables read as before.

A coordinate that a remaining variable uses is never written again. The call's copy of that coordinate must
have the same values, though it may have other units of time or another packing.
"""

import importlib.util
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arrays
from ._assigning import MISSING, PACKING, TIME_UNITS, VALID, holds_dates, is_same
from ._attribute_values import FILL_VALUE
from ._entry import Entry
from ._file import File
from ._gpuwrite import names_in, resolve_name
from ._spec import axis_names

_NAMING_BOUNDS = ["bounds", "climatology"]
# These attributes only describe a variable, so they may differ from the file's.
_DESCRIPTIVE = {"long_name", "comment", "description", "history", "actual_range", "coordinates"}
# A coordinate that gains one of these attributes stands for other positions than before.
_DEFINING = {"units", "positive", "formula_terms"}

AttributesByPath = Mapping[str, Mapping[str, Any]]


def _named_by(user: str, keys: Iterable[str], objects: AttributesByPath) -> Iterator[str]:
    for key in keys:
        text = objects[user].get(key)
        for name in names_in(key, text) if isinstance(text, str) else []:
            if path := resolve_name(user, name, objects):
                yield path


def _owners_of_bounds(objects: AttributesByPath) -> dict[str, str]:
    """Maps each variable of cell bounds to the coordinate whose bounds it holds."""
    return {bounds: path for path in objects for bounds in _named_by(path, _NAMING_BOUNDS, objects)}


def _with_inherited_units(objects: AttributesByPath) -> dict[str, dict[str, Any]]:
    """Bounds of time take their units and calendar from their coordinate, unless they have their own."""
    complete = {path: dict(attributes) for path, attributes in objects.items()}
    for bounds, owner in _owners_of_bounds(objects).items():
        for name in TIME_UNITS:
            if holds_dates(objects[owner]) and name in objects[owner]:
                complete[bounds].setdefault(name, objects[owner][name])
    return complete


def _still_used(file: File, old: AttributesByPath, replaced: set[str]) -> dict[str, str]:
    """Maps each of the `replaced` datasets that a remaining dataset depends on to that remaining dataset."""
    owners = _owners_of_bounds(old)
    users = [path for path in old if path not in replaced]
    found: dict[str, str] = {}
    while users:
        user = users.pop()
        axes = [resolve_name(user, dim, old) for dim in file[user].dims if dim]
        for path in [*axes, *_named_by(user, old[user], old), owners.get(user)]:
            if path in replaced and path not in found:
                found[path] = found.get(user, user)
                users.append(path)
    return found


def _decoding_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the attributes by which stored numbers are decoded. For a duration, these include `dtype`."""
    is_time = holds_dates(attributes) or str(attributes.get("dtype")).startswith("timedelta")
    names = [*PACKING, *MISSING, *VALID, *([*TIME_UNITS, "dtype"] if is_time else [])]
    present = {name: attributes[name] for name in names if attributes.get(name) is not None}
    return {name: value for name, value in present.items() if not is_same(value, np.nan)}


def _are_equal(stored: NDArray[Any], given: NDArray[Any]) -> bool:
    """Floats are compared in the file's precision."""
    if (stored.dtype.kind in "biufc") != (given.dtype.kind in "biufc"):
        return False
    if stored.dtype.kind == given.dtype.kind == "f":
        given = given.astype(stored.dtype)
    try:
        return np.array_equal(stored, given, equal_nan=not (stored.dtype.hasobject or given.dtype.hasobject))
    except TypeError:
        # Dates of different calendars cannot be compared.
        return False


def _difference(file: File, path: str, entry: Entry, old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Returns words for how the call's coordinate differs from the file's, or None if it does not."""
    dataset = file[path]
    old_dims = [posixpath.basename(dim) for dim in dataset.dims if dim and not dim.startswith("unnamed_")]
    new_dims = [posixpath.basename(dim) for dim in axis_names(entry.options.get("dims")) or ()]
    if old_dims and new_dims and old_dims != new_dims:
        return "other dimensions"
    old_decoding = _decoding_attributes(old)
    new_decoding = _decoding_attributes(
        {**new, FILL_VALUE: entry.options.get("fill_value", old.get(FILL_VALUE))}
    )
    for name in (old.keys() & new.keys()) - {*old_decoding, *new_decoding, *_DESCRIPTIVE}:
        if not is_same(old[name], new[name]):
            return f"another {name} attribute"
    for name in new.keys() - {*old, *new_decoding}:
        is_parameter = "grid_mapping_name" in old and not isinstance(new[name], str)
        if name in _DEFINING or is_parameter:
            return f"no {name} attribute"
    stored, given = dataset[...], _arrays.to_numpy(entry.values)
    if not all(
        is_same(old_decoding.get(name), new_decoding.get(name)) for name in {*old_decoding, *new_decoding}
    ):
        if importlib.util.find_spec("xarray") is None:
            return "another encoding"
        from ._xarray.decoding import decoded

        stored, given = decoded(stored, old_decoding), decoded(given, new_decoding)
    return None if _are_equal(stored, given) else "other values"


def _check_decoding_is_replaced(path: str, old: Mapping[str, Any], entry: Entry) -> None:
    """Attributes cannot be deleted, so a dataset that gets new values keeps those that the call omits."""
    given = {*entry.attributes, *([] if entry.options.get("fill_value") is None else [FILL_VALUE])}
    for name in (
        _decoding_attributes(old) if entry.is_self_describing else [*PACKING, "missing_value", *VALID]
    ):
        if name in old and name not in given:
            raise ValueError(
                f'the file has dataset "{path}" with the attribute {name}, by which readers would '
                "decode the new values too; set it again, or write a new file"
            )


def reconcile(file: File, entries: dict[str, Entry]) -> dict[str, dict[str, Any]]:
    """Fits `entries` to a file that is open for reading, or fails if they would change its other variables.

    The coordinates that the file keeps are taken out of `entries`. Returns the attributes to add to each.
    """
    access = file._access
    replaced = {path for path in entries if access.is_dataset(path)}
    if not replaced:
        return {}
    own = {path: access.attributes(path) for path in access.snapshot().reader.datasets()}
    old = _with_inherited_units(own)
    given = {path: entry.attributes for path, entry in entries.items()}
    new = _with_inherited_units(given)

    additions = {}
    for path, user in _still_used(file, old, replaced).items():
        if difference := _difference(file, path, entries.pop(path), old[path], new[path]):
            raise ValueError(
                f'the file has "{path}" with {difference}, and its "{user}" depends on that. Give the same '
                f'"{path}", or another name to it and its dimension, or write a new file'
            )
        decoding = _decoding_attributes(new[path]).keys() | _decoding_attributes(old[path]).keys()
        additions[path] = {name: value for name, value in given[path].items() if name not in decoding}

    for bounds, owner in _owners_of_bounds(given).items():
        if bounds not in entries or not holds_dates(new[bounds]):
            continue
        if owner in additions:
            from ._xarray.encoding import in_units_of

            entries[bounds] = in_units_of(old[owner], entries[bounds], new[bounds])
        elif holds_dates(own.get(bounds, {})):
            entries[bounds].attributes = new[bounds]
    for path in replaced & entries.keys():
        _check_decoding_is_replaced(path, own[path], entries[path])
    return additions
