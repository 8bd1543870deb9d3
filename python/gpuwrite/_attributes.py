"""Attributes, and their values as the compiled part takes and gives them."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ._reading import Reading

# Texts, flags, or a type with the bytes of numbers.
Values = list[str] | list[bool] | tuple[str, bytes]
FILL_VALUE = "_FillValue"


class Unreadable(NamedTuple):
    """Stands for the value of an attribute that is, say, a compound."""

    why: str


def encode(name: str, value: Any) -> tuple[Values, list[int]]:
    """The values and their shape."""
    if not isinstance(name, str):
        raise TypeError(f"an attribute's name is a string, not {name!r}")
    # As objects, since NumPy would make text of numbers beside text, and cut text at a last NUL.
    items = np.array(value, object if isinstance(value, str | bytes | list | tuple) else None)
    if items.ndim <= 1 and items.size and all(isinstance(item, str | bytes) for item in items.flat):
        return [item.decode() if isinstance(item, bytes) else str(item) for item in items.flat], [
            *items.shape
        ]
    array = np.asarray(value)
    if array.ndim > 1 or array.dtype.kind not in "biufc":
        raise TypeError(f"attribute {name!r} must be text, a number, a bool or a list of one of these")
    if array.dtype.kind == "b":
        return [bool(flag) for flag in array.flat], [*array.shape]
    return (array.dtype.name, array.astype(array.dtype.newbyteorder("=")).tobytes()), [*array.shape]


def decode(name: str, values: Values | str, shape: list[int], stored_json: str | None = None) -> Any:
    if stored_json is not None and (name != FILL_VALUE or isinstance(values, str)):
        return json.loads(stored_json)
    if isinstance(values, str):
        return Unreadable(values)
    array = np.frombuffer(values[1], values[0]) if isinstance(values, tuple) else np.array(values)
    array = array.reshape(shape)
    array.flags.writeable = False
    return array.tolist() if array.dtype.kind == "U" else array[()]


class Attributes(Mapping[str, Any]):
    """The attributes of a file, a group or a dataset. They can be set and replaced, but not deleted.

    A value is text, a number, a bool, or a list of one of these. HDF5 gives numbers back as NumPy's,
    and Zarr as JSON has them. Setting one is collective.
    """

    def __init__(self, access: "Reading", path: str) -> None:
        self._access, self._path = access, path

    def __getitem__(self, name: str) -> Any:
        value = self._access.attributes(self._path)[name]
        if isinstance(value, Unreadable):
            raise TypeError(f"attribute {name!r} cannot be read: {value.why}")
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self._access.writing().set_attribute(self._path, name, value)

    def __delitem__(self, name: str) -> None:
        raise TypeError("an attribute cannot be deleted, only replaced")

    def __contains__(self, name: object) -> bool:
        return name in self._access.attributes(self._path)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._access.attributes(self._path)))

    def __len__(self) -> int:
        return len(self._access.attributes(self._path))

    def __repr__(self) -> str:
        return f"<gpuwrite.Attributes {list(self)}>"

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Sets several."""
        for name, value in {**(values or {}), **more}.items():
            self[name] = value
