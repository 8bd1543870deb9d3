"""CF's scaling, masking and casting, for NumPy, CuPy and dask alike.

xarray's own encoder lets a value wrap around if the stored type cannot hold it, and it cannot mask CuPy
arrays. An `encoding` is often stale: a dataset that is joined from several files has the first one's.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np

from .. import _arrays
from .decoding import one_number, signed_as

# xarray gives this number to a missing date or duration.
_NAT = np.iinfo(np.int64).min


@dataclasses.dataclass(frozen=True)
class Packing:
    """The rule by which a variable's values become the numbers in the file."""

    name: str
    dtype: np.dtype[Any]
    # The stored type, with the sign that `_Unsigned` gives it.
    read_as: np.dtype[Any]
    # The stored numbers that stand for a missing value. The first is the one that is written.
    missing_values: tuple[Any, ...]
    scale: Any
    offset: Any
    # Whether the values are the numbers that xarray has made of dates or durations.
    is_time: bool = False
    # Whether a value that equals one of `missing_values` is meant as missing. If not, it is refused.
    accepts_missing_values: bool = True
    # The missing values as the caller gave them, before any cast to a coarser type.
    given_missing_values: tuple[Any, ...] = ()

    @classmethod
    def of(cls, name: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Self:
        """Returns the packing that a reader of `attributes` will undo."""
        read_as = signed_as(dtype, attributes)
        given = [np.ravel(attributes.get(key, [])) for key in ("_FillValue", "missing_value")]
        numbers = [value for some in given if some.dtype.kind in "biufc" for value in some if value == value]
        missing_values = tuple(np.array(value).astype(dtype).view(read_as)[()] for value in numbers)
        scale, offset = one_number(attributes.get("scale_factor")), one_number(attributes.get("add_offset"))
        return cls(name, dtype, read_as, missing_values, scale, offset)

    @property
    def _is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    def apply(self, values: Any) -> Any:
        """Packs an array. A dask array is checked when its blocks are computed."""
        has_gaps_to_fill = self.missing_values and (self.dtype.kind in "fc" or self.is_time)
        if values.dtype == self.dtype == self.read_as and not self._is_scaled and not has_gaps_to_fill:
            return values
        if _arrays.is_dask(values):
            return values.map_blocks(self._pack, dtype=self.dtype, meta=values._meta.astype(self.dtype))
        return self._pack(values)

    def _pack(self, values: Any) -> Any:
        is_on_gpu = _arrays.is_from("cupy", "ndarray", values)
        xp = _arrays.cupy() if is_on_gpu else np
        with values.device if is_on_gpu else contextlib.nullcontext(), np.errstate(all="ignore"):
            given = values if is_on_gpu else np.asanyarray(values)
            return self._pack_with(xp, given.reshape(given.shape or 1)).reshape(given.shape)

    def _pack_with(self, xp: Any, values: Any) -> Any:
        if values.dtype.kind == "c" and self.dtype.kind != "c":
            self._refuse(f"of type {values.dtype}", "does not fit")
        missing = values == _NAT if self.is_time and values.dtype == np.int64 else xp.isnan(values)
        if isinstance(values, np.ma.MaskedArray):
            values, missing = values.data, missing.filled(True)
        if self._is_scaled or values.dtype != self.read_as:
            packed, fits = self._converted(xp, values)
            if not (fits | missing).all():
                self._refuse(values[~(fits | missing)][0], "does not fit")
        else:
            packed = values.copy()
        for reserved in self.missing_values:
            collides = packed == reserved
            if self.accepts_missing_values and not self._is_scaled:
                for meant in (reserved, *self.given_missing_values):
                    collides &= values != meant
            if collides.any() and (collides := collides & ~missing).any():
                self._refuse(values[collides][0], f"would be stored as {reserved}, and so read as missing")
        if self.missing_values:
            xp.copyto(packed, self.missing_values[0], where=missing)
        elif self.dtype.kind in "fc":
            xp.copyto(packed, self.dtype.type(np.nan), where=missing)
        elif missing.any() and not (self.is_time and values.dtype == self.dtype == np.int64):
            self._refuse("NaT" if self.is_time else "nan", "needs a _FillValue")
        return packed.view(self.dtype)

    def _converted(self, xp: Any, values: Any) -> tuple[Any, Any]:
        """Returns the numbers to store, and a mask of those that represent their values correctly."""
        numbers = self._scaled(values) if self._is_scaled else values
        if self.dtype.kind in "fc":
            packed = numbers.astype(self.dtype)
            if self.is_time and not self._is_scaled:
                # The nearest float32 to a date can be minutes away.
                return packed, xp.isclose(packed, numbers, rtol=1e-12, atol=1e-5)
            return packed, xp.isfinite(packed) == xp.isfinite(values)
        if numbers.dtype.kind != "f":
            packed = numbers.astype(self.read_as)
            return packed, (packed.astype(numbers.dtype) == numbers) & ((packed < 0) == (numbers < 0))
        whole, limits = xp.rint(numbers), np.iinfo(self.read_as)
        # One more than the greatest integer is a power of two, which a float holds exactly.
        fits = (whole >= np.float64(limits.min)) & (whole < np.float64(limits.max + 1))
        return whole.astype(self.read_as), fits if self._is_scaled else fits & (whole == numbers)

    def _scaled(self, values: Any) -> Any:
        """Floats are scaled in their own type, as xarray does, unless that is coarser than the stored one."""
        is_fine = values.dtype.kind in "fc" and np.can_cast(self.dtype, values.dtype)
        numbers = values.astype(values.dtype if is_fine else np.result_type(values.dtype, np.float64))
        if self.offset is not None:
            numbers -= self.offset
        if self.scale is not None:
            numbers /= self.scale
        return numbers

    def _refuse(self, value: Any, why: str) -> NoReturn:
        factors = {"scale_factor": self.scale, "add_offset": self.offset}
        how = "".join(f", {name} {number}" for name, number in factors.items() if number is not None)
        raise ValueError(
            f'"{self.name}" is stored as {self.read_as}{how}, in which the value {value} {why}. Change '
            "the values, or save them anew with another .encoding; drop_encoding() keeps them as they are"
        )
