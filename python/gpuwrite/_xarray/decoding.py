"""CF's masking and scaling for NumPy and CuPy alike. xarray's own would bring the values to the host."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variable


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Masks and scales stored numbers, as xarray has concluded from a variable's attributes."""

    # The stored type, with the sign that `_Unsigned` gives it.
    read_as: np.dtype[Any]
    dtype: np.dtype[Any]
    missing: tuple[Any, ...]
    scale: Any
    offset: Any

    def __call__(self, xp: Any, stored: Any) -> Any:
        """Returns the decoded values. The call may change `stored`."""
        values = stored.view(self.read_as).astype(self.dtype, copy=False)
        for marker in self.missing:
            xp.copyto(
                values,
                self.dtype.type(complex("nan+nanj") if self.dtype.kind == "c" else "nan"),
                where=values == marker,
            )
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def one_number(attribute: Any) -> Any:
    """Returns an attribute as a scalar, since netCDF gives a number as a list of one."""
    return np.asarray(attribute).item() if np.ndim(attribute) else attribute


def signed_as(stored: np.dtype[Any], attributes: Mapping[str, Any]) -> np.dtype[Any]:
    """Returns the stored type, with the sign that `_Unsigned` gives it."""
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, str(attributes.get("_Unsigned"))))
    return np.dtype(f"{kind}{stored.itemsize}") if kind else stored


def decoder_of(decoded: xr.Variable, stored: np.dtype[Any]) -> Decoder | None:
    """Returns the variable's decoder, or None if it is not decoded to plain numbers, as dates are not."""
    if stored.kind not in "biufc" or decoded.dtype.kind not in "biufc":
        return None
    encoding = decoded.encoding
    read_as = signed_as(stored, encoding)
    fill = encoding.get("_FillValue", [])
    fills = np.ravel(np.asarray(fill).astype(stored).view(read_as) if read_as != stored else fill)
    markers = [*fills, *np.ravel(encoding.get("missing_value", []))]
    if not all(isinstance(marker, np.number | np.bool) for marker in markers):
        return None
    missing = tuple(dict.fromkeys(marker for marker in markers if marker == marker))
    if missing and decoded.dtype.kind not in "fc":
        return None
    scale, offset = one_number(encoding.get("scale_factor")), one_number(encoding.get("add_offset"))
    return Decoder(read_as, decoded.dtype, missing, scale, offset)


def decoded(stored: Any, attributes: Mapping[str, Any]) -> Any:
    """Returns the values that xarray reads from a file with these numbers and attributes."""
    present = {name: value for name, value in attributes.items() if value is not None}
    variable = xr.Variable([f"axis_{axis}" for axis in range(stored.ndim)], stored, present)
    return decode_cf_variable("coordinate", variable).values
