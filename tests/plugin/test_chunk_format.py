"""The plugin's encoder and decoder agree with each other, with the format's page, and with zlib."""

import struct
import zlib

import numpy as np
import pytest

from chunks import (
    AS_FLOATS,
    AS_INTEGERS,
    ON_LATTICE,
    SHUFFLED,
    decode,
    decode_by_page,
    encode,
    filter_values,
    frozen_chunks,
    on_lattice,
    predicted_chunk,
    shuffled_chunk,
    smooth,
)

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "S3"]
SHAPES = [(1,), (7,), (1500, 3), (1, 37, 1, 29), (3, 4, 5, 6, 7, 2), (33, 35, 37)]
# The step is 75 / 8192.
LATTICE = 64 * -13 + 11


def kinds_of_data(shape, dtype):
    random = np.random.default_rng(0)
    field = smooth(shape)
    noise = np.frombuffer(random.bytes(field.size * np.dtype(dtype).itemsize), dtype).reshape(shape)
    yield noise
    for values in [field * 0 + 5, field, field * 40, np.rint(field * 3), random.poisson(900, shape)]:
        yield values.astype(int if np.dtype(dtype).kind in "iu" else float).astype(dtype)
    yield np.where(random.random(shape) < 0.05, noise, np.zeros(1, dtype))
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        odd = np.array([np.nan, -np.inf, -0.0, limits.max, limits.smallest_subnormal, np.pi], dtype)
        rounded = on_lattice(field, LATTICE).astype(dtype)
        yield np.where(random.random(shape) < 0.02, random.choice(odd, shape), rounded)
        yield np.where(field > 1, odd[0], rounded)
        yield rounded * (field > 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_bit_comes_back(dtype):
    for shape in SHAPES:
        for array in kinds_of_data(shape, dtype):
            chunk = encode(array)
            assert decode(chunk) == decode_by_page(chunk) == array.tobytes()
            assert len(chunk) <= array.nbytes * 1.001 + 112


@pytest.mark.parametrize("name", frozen_chunks())
def test_released_chunks_are_read_for_ever(name):
    chunk, elements = frozen_chunks()[name]
    assert decode(chunk) == decode_by_page(chunk) == elements


def test_the_released_chunks_have_every_method_and_width():
    heads = [chunk[1:4] for chunk, _ in frozen_chunks().values()]
    widths = {SHUFFLED: [3, 16], AS_INTEGERS: [1, 2, 4, 8], AS_FLOATS: [2, 4, 8], ON_LATTICE: [4, 8]}
    assert {(method, width) for method in widths for width in widths[method]} <= {tuple(h[:2]) for h in heads}
    assert {head[2] for head in heads} == {0, 1, 2, 4, 8}


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_both_decoders_agree_on_settings_that_the_encoder_never_chooses(width):
    random = np.random.default_rng(width)
    lattices = {4: (-126 * 64, 98 * 64 - 1), 8: (-1022 * 64, 965 * 64 - 1)}
    for _ in range(150):
        method = random.integers(AS_INTEGERS, min(width, ON_LATTICE) + 1)
        ends = lattices[width] if method == ON_LATTICE else (0, 8 * width - 2)
        numbers = np.frombuffer(random.bytes(width * random.integers(3, 2500)), f"u{width}")
        numbers = numbers >> random.integers(0, 8 * width, numbers.size).astype(numbers.dtype)
        chunk = predicted_chunk(
            numbers >> int(random.integers(8 * width)),
            method,
            int(random.choice([0, 1, 2, 4, 8])),
            base=int(numbers[0]),
            missing=int(numbers[1]),
            parameter=random.choice([*ends, random.integers(*ends)]),
            differences=random.choice([1, 2, 3, 17, 100, 65536, 2**32 - 1], (random.integers(4), 2)),
        )
        assert decode(chunk) == decode_by_page(chunk)


@pytest.mark.parametrize("strategy", [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE])
@pytest.mark.parametrize("level", [0, 9])
def test_all_of_deflate_is_read(strategy, level):
    random = np.random.default_rng(0)
    skewed = random.geometric(0.4, 70000).astype("u1").tobytes()
    repeats = [random.bytes(period) * (2 + 600 // period) for period in [*range(1, 40), 500, 5000, 32000]]
    coder = zlib.compressobj(level, strategy=strategy)
    # These two flushes add empty fixed and stored blocks.
    flushes = [zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH]
    parts = [skewed, *repeats]
    stream = b"".join(coder.compress(part) + coder.flush(flushes[i % 2]) for i, part in enumerate(parts))
    data = b"".join(parts)
    assert decode(shuffled_chunk(stream + coder.flush(), len(data))) == data


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("m", [64, 65, 75, 96, 127])
def test_a_lattice_is_found_without_its_name_and_despite_a_wrong_one(dtype, m):
    name = 64 * -13 + m - 64
    field = smooth((32, 32, 32))
    array = np.where(field > 2, np.nan, on_lattice(field, name)).astype(dtype)
    named = encode(array, lattice=name)
    assert (named[1], *struct.unpack_from("<i", named, 32)) == (ON_LATTICE, name)
    assert len(named) < array.size * 4 / 8
    assert encode(array) == encode(array, lattice=LATTICE + 2) == encode(array, lattice=2**31 - 1) == named


def test_a_fill_value_costs_little():
    field = smooth((32, 32, 32))
    array = np.rint(field * 100).astype("i4")
    masked = np.where(field > 1, -(2**30), array)
    chunk = encode(masked, fill=-(2**30))
    base, missing = struct.unpack_from("<2Q", chunk, 16)
    assert (base + missing) % 2**32 == 2**32 - 2**30
    assert len(chunk) < 1.3 * len(encode(array))


def test_a_constant_chunk_is_a_header_alone():
    assert len(encode(np.full((64, 64, 64), 1.7, "f4"))) == 96


def test_missing_or_stale_filter_values_cost_only_ratio():
    array = smooth((9, 10, 11)).astype("f4")
    right = filter_values(array)
    wrong = [right[:count] for count in range(len(right))]
    wrong += [
        (*right[:at], value, *right[at + 1 :]) for at in range(len(right)) for value in [0, 7, 8, 2**32 - 1]
    ]
    for values in [
        *wrong,
        filter_values(array, shape=(11, 9, 10)),
        filter_values(array, shape=(2**31,) * 32),
    ]:
        assert decode(encode(array, values)) == array.tobytes()
