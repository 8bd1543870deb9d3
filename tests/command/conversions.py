"""Runs `gpuwrite convert`, makes awkward inputs for it, and describes what h5py finds in a file."""

import json

import h5py
import numpy as np


def arguments(job, source, target, flags):
    return ["convert", source, job.folder / target, "--device", job.tables["run"]["device"], *flags]


def convert(job, source, target, *flags, ranks=None):
    """Returns the output's path, and the summary with what was printed beside it."""
    result = job.start(arguments(job, source, target, ["--json", *flags]), ranks)
    assert result.returncode == 0, result.stderr
    return job.folder / target, {**json.loads(result.stdout), "stderr": result.stderr}


def refusal(job, source, target, *flags, ranks=None, **how):
    """Runs a conversion that must fail and leave nothing behind, and returns its message."""
    before = sorted(job.folder.rglob("*"))
    result = job.start(arguments(job, source, target, flags), ranks, **how)
    assert result.returncode == 1, result.stdout + result.stderr
    assert sorted(job.folder.rglob("*")) == before
    _, message = result.stderr.split("gpuwrite: error: ")
    return message


class Description(dict):
    """All that a file holds, by path, in a form that can be compared. It leaves out how values are stored."""

    def __init__(self, path):
        with h5py.File(path) as self.file:
            self.first = {}
            objects, groups = [("/", self.file["/"])], 0
            self.first[self.file["/"].id] = "/"
            while groups < len(objects):
                name, group = objects[groups]
                groups += 1
                for member in group.id if isinstance(group, h5py.Group) else ():
                    objects += self.link(group, member, name.rstrip("/") + "/" + member.decode("latin1"))
            for name, item in objects:
                self.describe(name, item)

    def link(self, group, member, name):
        if group.id.links.get_info(member).type != h5py.h5l.TYPE_HARD:
            self[name] = group.id.links.get_val(member)
            return []
        item = group[member]
        self[name] = self.first.setdefault(item.id, name)
        return [(name, item)] if self[name] == name else []

    def datatype(self, identifier):
        named = self.first.get(identifier) if identifier.committed() else None
        dtype = identifier.dtype
        padding = identifier.get_strpad() if identifier.get_class() == h5py.h5t.STRING else None
        plain = dtype.newbyteorder("<") if dtype.kind in "iuf" else dtype
        return plain, h5py.check_enum_dtype(dtype), h5py.check_string_dtype(dtype), padding, named

    def value(self, value):
        if isinstance(value, h5py.RegionReference) and value:
            dataset = self.file[value]
            return self.first[dataset.id], h5py.h5r.get_region(value, dataset.id).get_select_bounds()
        if isinstance(value, h5py.Reference):
            return self.first[self.file[value].id] if value else None
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if value.dtype.names:
            return [self.value(value[name]) for name in value.dtype.names]
        if value.dtype.hasobject:
            return [self.value(item) for item in value.flat]
        return value.astype(value.dtype.newbyteorder("<")).tobytes()

    def describe(self, name, item):
        self[f"{name} attributes"] = list(item.attrs)
        for key in item.attrs:
            attribute = item.attrs.get_id(key)
            form = self.datatype(attribute.get_type()), attribute.shape
            self[f"{name}@{key}"] = form, self.value(item.attrs[key])
        if isinstance(item, h5py.Group):
            self[f"{name} members"] = list(item)
        elif isinstance(item, h5py.Datatype):
            self[f"{name} type"] = self.datatype(item.id)
        else:
            is_set = item.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
            self[f"{name} form"] = self.datatype(item.id.get_type()), item.shape, item.maxshape
            self[f"{name} fill"] = self.value(item.fillvalue) if is_set else None
            self[f"{name} values"] = self.value(item[()])
        if name != "/" and not isinstance(item, h5py.Datatype):
            self[f"{name} comment"] = self.file.id.get_comment(name.encode("latin1"))


def assert_same(source, target):
    theirs, ours = Description(source), Description(target)
    assert [key for key in theirs.keys() | ours.keys() if theirs.get(key, ...) != ours.get(key, ...)] == []


def field(shape, dtype="f4", seed=0):
    return (np.random.default_rng(seed).normal(size=shape).cumsum(axis=-1) * 10 + 280).astype(dtype)


def write_awkward(path, **options):
    """Writes a file with one of everything that HDF5 has."""
    record = np.dtype([("n", ">i2"), ("name", "S5"), ("v", "f4", (2, 3)), ("text", h5py.string_dtype())])
    colour = h5py.enum_dtype({"red": 0, "green": 7, "blue": -1}, "i2")
    with h5py.File(path, "w", **options) as file:
        data = file.create_group("z data", track_order=True)
        data.create_dataset(
            "chunked", data=field((9, 50, 70)), chunks=(2, 20, 70), compression=1, fletcher32=True
        )
        data.create_dataset("growing", data=field((5, 300), "f8"), maxshape=(None, 400), fillvalue=-1.5)
        data["big-endian"], data["complex"] = field((40, 30), ">f4"), field(700, "c8") * 1j
        data["half"], data["flags"] = field((30, 40), "f2"), field((50, 50)) > 280
        data["parts"] = field(800).view([("real", "f4"), ("imag", "f4")])
        data["nine axes"] = field((2,) * 9)
        data.create_dataset("scaled", data=field(3000, "i4"), scaleoffset=0)
        data.create_dataset("holes", (60, 700), "i4", chunks=(7, 100), fillvalue=9)[20:30, 150:420] = 3
        data.create_dataset("unwritten", (100, 100), "f4", fillvalue=2.5)
        data.create_dataset("colours", data=np.arange(3000) % 2 * 7, dtype=colour)
        data["x"] = np.arange(70.0)
        data["x"].make_scale("the x axis")
        data["chunked"].dims[2].attach_scale(data["x"])
        data["chunked"].dims[0].label = "level"

        file["types/record"], file["types/real"] = record, np.dtype("f8")
        file["types/record"].attrs["about"] = "a named type"
        rows = np.array([(i, b"ab", np.full((2, 3), i), "é" * (i % 4)) for i in range(300)], record)
        file.create_dataset("a table", data=rows, dtype=file["types/record"])
        file.create_dataset("of a named number", data=field(500, "f8"), dtype=file["types/real"])
        file["scalar"], file["empty"], file["null"] = np.int8(-3), np.zeros((0, 4)), h5py.Empty("f4")
        file["text"], file["fixed"] = "température", np.array([b"a\0b", b"\xff"])
        file["opaque"], file["long"] = np.void(b"\0\1\2"), np.arange(200, dtype=np.longdouble)
        file[b"latin \xe9"] = field(400)
        file.create_dataset("texts", (10_000,), h5py.string_dtype(), chunks=(8,))[50:60] = "x"
        file.create_dataset("filled", (300,), h5py.string_dtype(), fillvalue="-")[5] = "x"
        ragged = file.create_dataset("ragged", (3,), h5py.vlen_dtype("i4"), maxshape=(None,))
        ragged[0], ragged[2] = [1, 2, 3], [4]
        file["objects"] = np.array([data.ref, file["text"].ref, file.ref], h5py.ref_dtype)
        file.create_dataset("regions", (2,), h5py.regionref_dtype)[1] = data["chunked"].regionref[1:3, 5:, :9]

        file["soft"], file["dangling"] = h5py.SoftLink("/z data/chunked"), h5py.SoftLink("nowhere")
        file["external"] = h5py.ExternalLink("other.h5", "/there")
        data["again"], data["cycle"], data["root"] = file["a table"], data, file
        file.create_group("empty group/inner")
        file.id.set_comment(b"z data/half", b"a remark")

        values = {
            "z": np.float32("nan"),
            "matrix": np.arange(6, dtype=">u2").reshape(2, 3),
            "fixed": np.bytes_("abc"),
            "texts": ["", "ü"],
            "none": h5py.Empty("S1"),
            "no values": np.zeros(0),
            "flag": True,
            "rows": rows[:2],
            "link": file["scalar"].ref,
            "region": data["half"].regionref[3:, 2],
        }
        for item in file, data, data["chunked"]:
            item.attrs.update(values)
        data.attrs["large"] = field(20_000)
        data.attrs.create("named", rows[:1], dtype=file["types/record"])
        data.attrs.update({f"number {i}": i for i in range(70, 0, -1)})
    return path
