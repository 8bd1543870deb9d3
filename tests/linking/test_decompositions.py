"""Any split of a dataset among the ranks, and any layout in memory, through the C interface."""

import itertools

import h5py
import numpy as np
import pytest

# These are in the order of gpuwrite_dtype, which starts at 1.
DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
FILL, GHOST = 101, 102


def tiles(shape, grid):
    """Returns the regions of a process grid. They are uneven if the grid does not divide the shape."""
    cuts = [
        [length * i // parts for i in range(parts + 1)] for length, parts in zip(shape, grid, strict=True)
    ]
    return list(itertools.product(*[[slice(*pair) for pair in itertools.pairwise(axis)] for axis in cuts]))


def lay_out(padded, layout):
    """Returns memory, and a view of it that equals `padded`."""
    if layout == "spaced":
        memory = np.full([2 * length + 1 for length in padded.shape], GHOST, padded.dtype)
        view = memory[(slice(1, None, 2),) * padded.ndim]
    elif layout == "fortran":
        memory = np.empty(padded.shape[::-1], padded.dtype)
        view = memory.T
    else:
        memory = np.empty(padded.shape, padded.dtype)
        view = np.flip(memory) if layout == "backwards" else memory
    view[...] = padded
    return memory, view


def words(*numbers):
    return np.array(numbers, np.int64).tobytes()


def describe(array, region, ghosts, layout):
    """Returns one block, as blocks.c reads it."""
    ghosts = ghosts or [(0, 0)] * array.ndim
    memory, view = lay_out(np.pad(array[region], ghosts, constant_values=GHOST), layout)
    strides = [0 if layout == "c" else stride // array.itemsize for stride in view.strides]
    before, after = zip(*ghosts, strict=True)
    place = [*(axis.start for axis in region), *array[region].shape, *before, *after, *strides]
    return words(*place, view.ctypes.data - memory.ctypes.data, memory.nbytes) + memory.tobytes()


def write(site, shape, regions, dtype="f4", chunks=None, ghosts=None, layout="c", forms=None):
    """regions[rank] lists that rank's regions. Checks every value, and returns the chunks of "ordered".

    `forms` may give the ghost cells and the layout of each block in turn.
    """
    array = np.random.default_rng(1).integers(0, 100, shape).astype(dtype)
    if array.dtype.kind == "c":
        array += 1j * np.flip(array)
    expected = np.full_like(array, FILL)
    for rank, mine in enumerate(regions):
        head = words(DTYPES.index(dtype) + 1, len(shape), len(mine), *shape, *(chunks or [0] * len(shape)))
        fill = np.array(FILL, dtype).tobytes().ljust(16, b"\0")
        cycle = itertools.cycle(forms or [(ghosts, layout)])
        blocks = [describe(array, region, *next(cycle)) for region in mine]
        (site.folder / f"{rank}.blocks").write_bytes(b"".join([head, fill, *blocks]))
        for region in mine:
            expected[region] = array[region]
    site.run("blocks.c", len(regions))
    with h5py.File(site.output) as file:
        np.testing.assert_array_equal(file["blocking"][()], expected, strict=True)
        np.testing.assert_array_equal(file["ordered"][()], np.stack([expected] * 2), strict=True)
        assert chunks is None or file["blocking"].chunks == chunks
        return file["ordered"].chunks


def one_each(shape, grid):
    return [[region] for region in tiles(shape, grid)]


@pytest.mark.parametrize(
    ("shape", "grid", "chunks"),
    [
        ((10007,), (3,), (512,)),
        ((101, 67), (2, 2), (16, 16)),
        ((101, 67), (1, 5), None),
        pytest.param((23, 29, 31), (2, 1, 2), (8, 8, 8), marks=pytest.mark.every_mpi),
        ((37, 41, 43), (3, 2, 2), None),
        ((5, 7, 3), (2, 2, 1), (5, 7, 3)),
    ],
    ids=str,
)
def test_uneven_slabs_with_ghost_cells_that_cut_through_chunks(site, shape, grid, chunks):
    ghosts = [(1, 2), (3, 0), (2, 1)][: len(shape)]
    write(site, shape, one_each(shape, grid), chunks=chunks, ghosts=ghosts)


@pytest.mark.parametrize("layout", ["fortran", "spaced", "backwards"])
def test_strided_slabs_with_ghost_cells(site, layout):
    shape = (13, 17, 19)
    write(site, shape, one_each(shape, (1, 3, 1)), "f8", (4, 5, 8), [(1, 0), (2, 2), (0, 3)], layout)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_constant_means_its_type(cpu_site, dtype):
    write(cpu_site, (9, 11), [[(slice(0, 7), slice(2, 11))]], dtype)


def test_several_blocks_on_each_rank_with_holes_between_them(site):
    shape = (31, 37)
    regions = tiles(shape, (5, 4))
    write(site, shape, [regions[0::4], regions[1::4], regions[2:3]], "i2", (8, 8), [(1, 1), (1, 1)])


@pytest.mark.parametrize("chunks", [(4, 6), (8, 12), (10, 9)], ids=str)
def test_boxes_of_one_shape_that_lie_differently_in_memory(site, chunks):
    """Each form differs from the last in one respect, or in none. A chunk has one box, or several."""
    even, uneven = [(1, 1), (1, 1)], [(1, 1), (2, 0)]
    wider = [(1, 1), (2, 1)]
    forms = [(even, "c"), (even, "c"), (uneven, "c"), (wider, "c"), (wider, "fortran"), (wider, "fortran")]
    forms.append((wider, "backwards"))
    shape = (40, 48)
    regions = tiles(shape, (10, 8))
    write(site, shape, [regions[:48], regions[48:]], chunks=chunks, forms=forms)


@pytest.mark.every_mpi
def test_ranks_with_no_block_or_an_empty_one(site):
    rows = [[], [slice(0, 3)], [slice(3, 3)], [slice(3, 9)]]
    write(site, (9, 50), [[(mine, slice(0, 50)) for mine in rank] for rank in rows], chunks=(2, 50))


def test_automatic_chunks_line_up_with_the_blocks_given(cpu_site):
    shape = (150, 140, 110)
    chunks = write(cpu_site, shape, one_each(shape, (1, 2, 2)))
    assert (70 % chunks[2], 55 % chunks[3]) == (0, 0), chunks
