"""Makes well-resolved fields: python benches/compare/turbulence.py FOLDER [SIDE]

A production run resolves its flow, so its fields are far smoother from cell to cell than small sample files
are. This program simulates decaying isotropic turbulence in a periodic box of SIDE³ cells, by the
pseudo-spectral method. It saves a velocity component, the pressure and the enstrophy as float32.

SIDE is 256 if CuPy finds a GPU, and otherwise 64. The viscosity follows SIDE, so that the smallest eddies
span the same number of cells at any size.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

# This is a NumPy or a CuPy array. A vector field has its three components along the first axis.
Field = Any

AXES = (-3, -2, -1)
# The dissipation is near its peak at this time. The box is 2π long, and each component starts at an RMS of 1.
DURATION = 1.5
VISCOSITY_AT_256 = 0.0032
# This limits speed x wave number x time step. The classical Runge-Kutta method is stable up to 2.8.
COURANT = 2.2


def array_library() -> Any:
    try:
        import cupy

        return cupy if cupy.cuda.runtime.getDeviceCount() else np
    except (ImportError, RuntimeError):
        return np


class Box:
    """The Navier-Stokes equations, on the Fourier modes that the two-thirds rule keeps free of aliasing."""

    def __init__(self, side: int, library: Any) -> None:
        self.library, self.shape = library, (side,) * 3
        self.viscosity = VISCOSITY_AT_256 * (256 / side) ** (4 / 3)
        self.cutoff = side / 3
        signed = (np.arange(side, dtype="f4") + side // 2) % side - side // 2
        waves = np.ix_(signed, signed, np.arange(side // 2 + 1, dtype="f4"))
        self.waves = [library.asarray(wave) for wave in waves]
        self.squares: Field = sum(wave**2 for wave in self.waves)
        self.is_kept = (self.squares < self.cutoff**2) & (self.squares > 0)

    def spectrum(self, values: Field) -> Field:
        return self.library.fft.rfftn(values, axes=AXES).astype("c8", copy=False) * self.is_kept

    def values(self, spectrum: Field) -> Field:
        return self.library.fft.irfftn(spectrum, s=self.shape, axes=AXES).astype("f4", copy=False)

    def _cross(self, left: Field, right: Field) -> Field:
        pairs = (1, 2), (2, 0), (0, 1)
        return self.library.stack([left[i] * right[j] - left[j] * right[i] for i, j in pairs])

    def vorticity(self, flow: Field) -> Field:
        """Returns values on the grid. Here and below, `flow` is the velocity's spectrum."""
        return self.values(self._cross(self.waves, flow) * 1j)

    def lamb_force(self, flow: Field) -> Field:
        """Returns the spectrum of velocity x vorticity, which is the equations' only nonlinear term."""
        return self.spectrum(self._cross(self.values(flow), self.vorticity(flow)))

    def potential(self, spectrum: Field) -> Field:
        """Returns i times the scalar whose gradient is the divergent part of a vector field."""
        along = sum(wave * part for wave, part in zip(self.waves, spectrum, strict=True))
        return along / self.library.maximum(self.squares, 1)

    def without_divergence(self, spectrum: Field) -> Field:
        potential = self.potential(spectrum)
        return spectrum - self.library.stack([wave * potential for wave in self.waves])

    def start(self) -> Field:
        """Returns large random eddies, which are the same in every run."""
        noise = np.random.default_rng(1).standard_normal((3, *self.shape), np.float32)
        envelope = self.library.sqrt(self.squares) * self.library.exp(-self.squares / 9)
        flow = self.without_divergence(self.spectrum(self.library.asarray(noise)) * envelope)
        return flow / float(self.values(flow).std(dtype="f8"))

    def longest_step(self, flow: Field) -> float:
        speed = float((self.values(flow) ** 2).sum(axis=0).max()) ** 0.5
        return float(COURANT / (speed * self.cutoff))

    def advance(self, flow: Field, step: float) -> Field:
        """Takes a classical Runge-Kutta step. An integrating factor applies the viscosity exactly."""

        def change(stage: Field) -> Field:
            return self.without_divergence(self.lamb_force(stage)) * step

        half_decay = self.library.exp(self.squares * (-self.viscosity * step / 2))
        midway = flow * half_decay
        first = change(flow) * half_decay
        second = change(midway + first / 2)
        third = change(midway + second / 2)
        fourth = change((midway + third) * half_decay)
        return (midway + first / 6 + (second + third) / 3) * half_decay + fourth / 6


def simulate(box: Box) -> dict[str, Field]:
    flow, remaining = box.start(), DURATION
    while remaining > 0:
        step = min(box.longest_step(flow), remaining)
        flow = box.advance(flow, step)
        remaining -= step
    velocity = box.values(flow)
    total_pressure = box.values(box.potential(box.lamb_force(flow)) * -1j)
    return {
        "velocity": velocity[0],
        "pressure": total_pressure - (velocity**2).sum(axis=0) / 2,
        "enstrophy": (box.vorticity(flow) ** 2).sum(axis=0),
    }


def main(folder: Path, side: int | None) -> None:
    library = array_library()
    box = Box(side or (64 if library is np else 256), library)
    fields = simulate(box)
    folder.mkdir(parents=True, exist_ok=True)
    for name, field in fields.items():
        np.save(folder / f"resolved_{name}.npy", field if library is np else field.get())
    kolmogorov_length = (box.viscosity**2 / float(fields["enstrophy"].mean())) ** 0.25
    resolution = f"the largest wave number x the Kolmogorov length is {box.cutoff * kolmogorov_length:.2f}"
    print(f"The resolved fields have {box.shape[0]}³ cells, and {resolution}", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
