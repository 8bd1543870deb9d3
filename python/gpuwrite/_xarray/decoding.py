"""CF's masking and scaling for NumPy and CuPy alike. xarray's own would bring the values to the host."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr


@dataclasses.dataclass(frozen=True)
class Decoder:
    """What xarray has made of a variable's attributes."""

    # The stored type, with the sign that `_Unsigned` gives it.
    signed_as: np.dtype[Any]
    dtype: np.dtype[Any]
    missing: tuple[Any, ...]
    scale: Any
    offset: Any

    def __call__(self, xp: Any, stored: Any) -> Any:
        """May change `stored`."""
        values = stored.view(self.signed_as).astype(self.dtype, copy=False)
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


def _one(number: Any) -> Any:
    return np.asarray(number).item() if np.ndim(number) else number


def decoder_of(decoded: xr.Variable, stored: np.dtype[Any]) -> Decoder | None:
    """None for a variable that is not decoded to plain numbers, such as one of dates."""
    if stored.kind not in "biufc" or decoded.dtype.kind not in "biufc":
        return None
    encoding = decoded.encoding
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, str(encoding.get("_Unsigned"))))
    signed_as = np.dtype(f"{kind}{stored.itemsize}") if kind else stored
    fill = encoding.get("_FillValue", [])
    fills = np.ravel(np.asarray(fill).astype(stored).view(signed_as) if kind else fill)
    markers = [*fills, *np.ravel(encoding.get("missing_value", []))]
    if not all(isinstance(marker, np.number | np.bool) for marker in markers):
        return None
    missing = tuple(dict.fromkeys(marker for marker in markers if marker == marker))
    if missing and decoded.dtype.kind not in "fc":
        return None
    scale, offset = _one(encoding.get("scale_factor")), _one(encoding.get("add_offset"))
    return Decoder(signed_as, decoded.dtype, missing, scale, offset)
