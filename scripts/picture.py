"""Draws a surface of equal value in the last step of a 3-D field, as VTK's reader finds it.

    python scripts/picture.py gray-scott.h5.vtkhdf gray-scott.png

It needs the packages vtk and matplotlib, but no display and no OpenGL.
"""

import argparse
import io
import itertools
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D
from vtkmodules.vtkIOHDF import vtkHDFReader

Numbers = NDArray[np.float64]

TURN, TILT = np.radians(28), np.radians(24)
# The rows of this matrix point to the right, up, and at the viewer.
VIEW = np.array(
    [
        [np.cos(TURN), np.sin(TURN), 0],
        [-np.sin(TURN) * np.sin(TILT), np.cos(TURN) * np.sin(TILT), np.cos(TILT)],
        [np.sin(TURN) * np.cos(TILT), -np.cos(TURN) * np.cos(TILT), np.sin(TILT)],
    ]
)
LIGHT = np.array([-0.36, 0.48, 0.8])


def last_step(path: Path) -> vtkImageData:
    reader = vtkHDFReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    reader.SetStep(reader.GetNumberOfSteps() - 1)
    reader.Update()
    return vtkImageData.SafeDownCast(reader.GetOutputDataObject(0))


def surface(image: vtkImageData, field: str, level: float | None) -> tuple[Numbers, Numbers]:
    """Returns the corners and the normal of each triangle of the surface."""
    if not image or image.GetPointData().SetActiveScalars(field) < 0:
        raise SystemExit(f"the file has no field {field!r}")
    low, high = image.GetScalarRange()
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, (low + high) / 2 if level is None else level)
    contour.Update()
    mesh = contour.GetOutput()
    if not mesh.GetNumberOfPolys():
        raise SystemExit(f"there is no such surface: {field} lies between {low} and {high}")
    corners = np.asarray(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    normals = np.asarray(mesh.GetPointData().GetNormals())[corners].mean(axis=1)
    return np.asarray(mesh.GetPoints().GetData())[corners], normals


def draw(triangles: Numbers, normals: Numbers, bounds: Numbers) -> Figure:
    """Draws the triangles, coloured by z. `bounds` has the lowest and highest x, y and z."""
    figure = Figure(figsize=(8, 6), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1), aspect="equal")
    axes.set_axis_off()
    box = np.array(list(itertools.product(*bounds)))
    edges = [(a, b) for a, b in itertools.combinations(box, 2) if np.count_nonzero(a != b) == 1]
    axes.add_collection(LineCollection(list(np.array(edges) @ VIEW[:2].T), colors="0.7", lw=0.8, zorder=0))
    low, high = bounds.T
    for name, middle in zip(
        "xyz", [(0.5, -0.06, -0.06), (1.06, 0.5, -0.06), (-0.03, -0.03, 0.5)], strict=True
    ):
        right, up = VIEW[:2] @ (low + middle * (high - low))
        axes.text(right, up, name, color="0.3", size=14, ha="center", va="center")

    seen = triangles @ VIEW.T
    order = np.argsort(seen[..., 2].mean(axis=1))
    height = (triangles[..., 2].mean(axis=1) - low[2]) / (high[2] - low[2])
    light = 0.3 + 0.7 * np.abs(normals @ VIEW.T @ LIGHT).clip(0, 1)
    colours = (colormaps["viridis"](0.15 + 0.85 * height)[:, :3] * light[:, None])[order]
    axes.add_collection(
        PolyCollection(list(seen[order, :, :2]), facecolors=colours, edgecolors=colours, lw=0.3)
    )
    axes.autoscale()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("description", type=Path, help="the .vtkhdf file beside the output")
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    parser.add_argument("--field", default="v")
    parser.add_argument("--level", type=float, help="the value on the surface (the middle of the range)")
    arguments = parser.parse_args()

    image = last_step(arguments.description)
    figure = draw(*surface(image, arguments.field, arguments.level), np.reshape(image.GetBounds(), (3, 2)))
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png")
    # A palette makes the file half as large.
    Image.open(drawn).convert("RGB").quantize(256).save(arguments.picture, optimize=True)


if __name__ == "__main__":
    main()
