"""Writes files with h5py, netCDF4, zarr-python, xarray and TensorStore, for `foreign.rs` to read.

It prints the datasets of numbers as JSON, each with a file of the values that its writer reads back.
A writer that is not installed is left out.
"""

import importlib
import json
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np

FOLDER = Path(sys.argv[1])
SHAPE, CHUNK = (9, 14, 11), (4, 5, 3)
DENSE = np.arange(1, 1 + 10 * 130, dtype="u2").reshape(10, 130)
CASES = []


def values(dtype="f4", shape=SHAPE):
    numbers = np.random.default_rng(len(CASES)).integers(1, 100, shape)
    return (numbers * (1 + 2j) if np.dtype(dtype).kind == "c" else numbers).astype(dtype)


def expect(writer, file, name, array):
    array = np.asarray(array)
    raw = f"expected{len(CASES)}"
    (FOLDER / raw).write_bytes(array.astype(array.dtype.newbyteorder("<")).tobytes())
    CASES.append({"writer": writer, "file": file, "name": name, "shape": array.shape, "values": raw})


def write_partly(dataset, dtype="f4"):
    dataset[5:8, 2:9, 4:] = values(dtype, (3, 7, 7))


def with_h5py(h5py):
    def properties(*filters):
        made = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        made.set_chunk(CHUNK)
        for name in filters:
            getattr(made, f"set_{name}")()
        return made

    def note_all(name):
        with h5py.File(FOLDER / name) as file:
            for key in file:
                expect("h5py", name, key, file[key][()])

    for libver, user_block in [("earliest", 1024), ("latest", 0)]:
        with h5py.File(FOLDER / f"{libver}.h5", "w", libver=libver, userblock_size=user_block) as file:
            limits = [None, (None, 14, 11), (9, None, 20), (None, None, 11)]
            for index, limit in enumerate(limits):
                keys = {"chunks": CHUNK, "maxshape": limit}
                file.create_dataset(f"index{index}", data=values(), compression=1, shuffle=True, **keys)
                write_partly(file.create_dataset(f"partly{index}", SHAPE, "f4", fillvalue=-7, **keys))
                # These are enough chunks for the reader to list the index.
                many = file.create_dataset(f"many{index}", SHAPE, "i2", chunks=(1, 2, 1), maxshape=limit)
                write_partly(many, "i2")
            file.create_dataset("single", data=values(), chunks=SHAPE, compression=1)
            early = properties()
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset("implicit", data=values(), dcpl=early)
            file.create_dataset("unwritten", SHAPE, ">i4", chunks=CHUNK, fillvalue=258, compression=1)
            file.create_dataset("unwritten contiguous", SHAPE, "f8", fillvalue=0.5)
            file["contiguous"], file["scalar"], file["empty"] = values(">f8"), 2.5, np.zeros((3, 0), "u2")
            file["wide"] = values("i8", (3, 5000))
        note_all(f"{libver}.h5")

    with h5py.File(FOLDER / "kinds.h5", "w") as file:
        for dtype in ["i1", "u2", ">i2", ">u8", "f2", ">f2", "c8", ">c8", ">c16", "?"]:
            file.create_dataset(dtype, data=values(dtype), chunks=CHUNK, compression=1, shuffle=True)
        file.create_dataset("enum", data=values("i2") % 2, dtype=h5py.enum_dtype({"a": 0, "b": 1}, ">i2"))
        for filters in ["shuffle", "fletcher32", "fletcher32 shuffle deflate", "deflate shuffle fletcher32"]:
            file.create_dataset(filters, data=values("f8"), dcpl=properties(*filters.split()))
        file.create_dataset("scaleoffset", data=values(">i4"), chunks=CHUNK, scaleoffset=0, compression=1)
        narrow = h5py.h5t.STD_I16BE.copy()
        narrow.set_precision(12)
        h5py.Dataset(h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple(SHAPE)))[...] = -5
        masked = file.create_dataset("masks", (3, 50), "u2", chunks=(1, 50), compression=1, shuffle=True)
        row = values("u2", 50).tobytes()
        for index, (stored, mask) in enumerate([(row, 3), (zlib.compress(row), 1), (row, 2)]):
            masked.id.write_direct_chunk((index, 0), stored, mask)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=values(), dcpl=compact)
        file.create_dataset("external", data=values(), external=str(FOLDER / "external.bin"))
        layout = h5py.VirtualLayout((10, 14, 11), "f4")
        layout[1:] = h5py.VirtualSource("latest.h5", "index1", SHAPE)
        file.create_virtual_dataset("virtual", layout, fillvalue=3)
        file["linked"], file["soft"] = h5py.ExternalLink("latest.h5", "index0"), h5py.SoftLink("/c8")
    note_all("kinds.h5")

    with h5py.File(FOLDER / "large.h5", "w") as file:
        shape = (3, 300, 200)
        options = {
            "planes": {"dtype": ">c8", "compression": 1, "shuffle": True, "fletcher32": True},
            "deflate": {"dtype": ">f8", "compression": 1},
            "plain": {"dtype": "f8"},
            "scaleoffset": {"dtype": "i8", "scaleoffset": 0},
        }
        for name, keys in options.items():
            file.create_dataset(name, data=values(keys["dtype"], shape), chunks=(2, 300, 200), **keys)
    note_all("large.h5")

    with h5py.File(FOLDER / "described.h5", "w") as file:
        x = file.create_dataset("g/h/x", data=values(), chunks=CHUNK, maxshape=(None, 14, 11), fillvalue=9)
        file["level"] = np.arange(9)
        file["level"].make_scale()
        x.dims[0].attach_scale(file["level"])
        x.dims[2].label = "longitude"
        x.attrs.update(
            text="é", texts=["a", ""], fixed=np.bytes_("K"), flag=True, big=np.array([1, 2], ">i2")
        )
        x.attrs.update(table=np.ones((2, 3), "f4"), record=np.zeros((), "f4,i4"), latin=np.bytes_(b"\xe9"))
        file["words"], file["codes"] = ["one", "", "três"], np.array([b"ab", b"c"])
        file["g/loop"], file["nowhere"] = file["g"], h5py.SoftLink("/absent")
        file["records"] = np.zeros(2, "f4,i4")
        file.create_dataset("lzf", data=np.ones(1000, "f4"), compression="lzf")

    for libver in ["earliest", "latest"]:
        with h5py.File(FOLDER / f"dense-{libver}.h5", "w", libver=libver) as file:
            for index, limit in enumerate([None, (None, 130), (None, None)]):
                file.create_dataset(f"x{index}", data=DENSE, chunks=(1, 1), maxshape=limit)

    with h5py.File(FOLDER / "sparse.h5", "w") as file:
        sparse = file.create_dataset("x", (1 << 30,) * 2, "f4", chunks=(4, 8), compression=1, fillvalue=1)
        sparse[4, 8], sparse[-1, -1] = 2, 3


def with_hdf5plugin(plugins):
    import h5py

    options = {
        "zstd": plugins.Zstd(),
        "lz4": plugins.LZ4(nbytes=100),
        "blosc": plugins.Blosc("lz4"),
        "blosc bits": plugins.Blosc("zstd", shuffle=plugins.Blosc.BITSHUFFLE),
    }
    with h5py.File(FOLDER / "plugins.h5", "w") as file:
        for name, keys in options.items():
            dataset = file.create_dataset(
                name, data=values(), chunks=(9, 7, 11), shuffle=name == "lz4", **keys
            )
            expect("hdf5plugin", "plugins.h5", name, dataset[()])


def with_netcdf4(netcdf):
    with netcdf.Dataset(FOLDER / "model.nc", "w") as file:
        for name, length in zip(["time", "y", "x"], [None, 14, 11], strict=True):
            file.createDimension(name, length)
        file.title = ""
        file.createVariable("y", "f8", ("y", "x"))[:] = values("f8", SHAPE[1:])
        keys = {"zlib": True, "fletcher32": True, "chunksizes": CHUNK, "fill_value": -1}
        variable = file.createGroup("air").createVariable("T", "f4", ("time", "y", "x"), **keys)
        variable.units = "K"
        variable[2:9] = values("f4", (7, 14, 11))
        file.set_auto_mask(False)
        expect("netCDF4", "model.nc", "air/T", variable[:])
        expect("netCDF4", "model.nc", "y", file["y"][:])


def with_zarr(zarr):
    import numcodecs
    from zarr import codecs

    def add(group, name, dtype="f4", shape=SHAPE, chunks=CHUNK, **keys):
        array = group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **keys)
        if "fill_value" in keys:
            write_partly(array, dtype)
        else:
            array[...] = values(dtype, shape)
        expect("zarr", group.store.root.name, name, array[...])

    two = zarr.open_group(FOLDER / "two.zarr", mode="w", zarr_format=2)
    for compressor in [numcodecs.Zlib(), numcodecs.GZip(), numcodecs.Zstd(), numcodecs.LZ4(), None]:
        add(two, f"a/{type(compressor).__name__}", compressors=compressor)
    for name, shuffle in [("lz4", 1), ("zlib", 1), ("zstd", 2), ("blosclz", 0)]:
        add(two, name, chunks=(9, 7, 11), compressors=numcodecs.Blosc(name, shuffle=shuffle))
    add(two, "fortran", ">f8", order="F", filters=numcodecs.Shuffle(8), compressors=numcodecs.Zlib())
    add(two, "nested", "c8", chunk_key_encoding={"name": "v2", "separator": "/"}, fill_value=1j)
    add(two, "many", "u1", chunks=(1, 2, 1), fill_value=None)
    add(two, "nan", fill_value=np.nan, attributes={"_ARRAY_DIMENSIONS": ["z", "y", "x"], "bad": np.nan})
    add(two, "scalar", "i2", (), ())
    add(two, "days", "M8[D]")
    two.create_array("words", shape=3, chunks=2, dtype=str)[:] = np.array(["one", "", "três"])
    two.create_array("delta", data=values(), filters=numcodecs.Delta("f4"))
    zarr.consolidate_metadata(two.store)

    three = zarr.open_group(FOLDER / "three.zarr", mode="w")
    add(three, "default", dimension_names=["z", None, "x"])
    add(three, "gzip", "i8", compressors=[codecs.GzipCodec(), codecs.Crc32cCodec()])
    add(three, "twice", compressors=[codecs.GzipCodec(), codecs.ZstdCodec(checksum=True)])
    add(three, "blosc", chunks=(9, 7, 11), compressors=codecs.BloscCodec(cname="zlib"))
    add(three, "big", "f8", serializer=codecs.BytesCodec(endian="big"), compressors=None)
    add(three, "transposed", filters=codecs.TransposeCodec(order=(1, 2, 0)), fill_value=-np.inf)
    add(three, "many", "?", chunks=(1, 2, 1), fill_value=False)
    add(
        three,
        "dots",
        "f2",
        chunks=(1, 2, 1),
        chunk_key_encoding={"name": "default", "separator": "."},
        fill_value=1,
    )
    add(three, "end", shards=(8, 10, 6), fill_value=5)
    add(three, "start", shards={"shape": (4, 15, 6), "index_location": "start"})
    add(three, "scalar", "c16", (), ())
    add(
        three,
        "large",
        "f8",
        (3, 300, 200),
        (2, 300, 200),
        compressors=[codecs.ZstdCodec(), codecs.Crc32cCodec()],
    )
    add(three, "large gzip", "f8", (3, 300, 200), (2, 300, 200), compressors=codecs.GzipCodec(level=1))
    three.create_array("words", shape=3, chunks=2, dtype="U4")[:] = np.array(["one", "", "três"])
    three.attrs.update(count=3, table=[[1, 2.5]], nested={"a": None}, flags=[True])

    # The chunks' files are written directly, since zarr-python takes a millisecond for each chunk.
    zarr.create_array(
        FOLDER / "dense.zarr", shape=DENSE.shape, chunks=(1, 1), dtype="u2", compressors=None, zarr_format=2
    )
    for (row, column), value in np.ndenumerate(DENSE):
        (FOLDER / f"dense.zarr/{row}.{column}").write_bytes(value.tobytes())

    sparse = zarr.create_array(
        FOLDER / "sparse.zarr", shape=(1 << 30,) * 2, chunks=(4, 8), dtype="f4", fill_value=1
    )
    sparse[4, 8], sparse[-1, -1] = 2, 3


def with_xarray(xarray):
    importlib.import_module("zarr")
    dataset = xarray.Dataset({"T": (("z", "y", "x"), values())})
    dataset.to_zarr(FOLDER / "xarray.zarr", zarr_format=3, encoding={"T": {"_FillValue": -2.5}})
    expect("xarray", "xarray.zarr", "T", dataset["T"].values)


def with_tensorstore(tensorstore):
    def transpose(*order):
        return {"name": "transpose", "configuration": {"order": order}}

    inner = [transpose(1, 0, 2), {"name": "bytes", "configuration": {"endian": "big"}}, {"name": "blosc"}]
    sharding = {"name": "sharding_indexed", "configuration": {"chunk_shape": [3, 4, 5], "codecs": inner}}
    grid = {"name": "regular", "configuration": {"chunk_shape": [8, 10, 9]}}
    stores = {
        "zarr": {"chunks": CHUNK, "order": "F"},
        "zarr3": {"chunk_grid": grid, "codecs": [transpose(2, 0, 1), sharding]},
    }
    for driver, metadata in stores.items():
        name = f"tensorstore-{driver}"
        spec = {"driver": driver, "kvstore": f"file://{FOLDER / name}", "metadata": metadata}
        array = tensorstore.open(spec, create=True, shape=SHAPE, dtype="int32").result()
        array[1:] = values("i4", (8, 14, 11))
        expect("tensorstore", name, "", array.read().result())


warnings.simplefilter("ignore")
for writer in ["h5py", "hdf5plugin", "netCDF4", "zarr", "xarray", "tensorstore"]:
    try:
        globals()[f"with_{writer.lower()}"](importlib.import_module(writer))
    except ModuleNotFoundError as error:
        print(error, file=sys.stderr)
json.dump(CASES, sys.stdout)
