"""What outputs inherit: Lustre's layouts, on the stand-in in trial/lustre.c, and a store's group and ACLs."""

import os
import stat
import struct

import h5py
import numpy as np
import pytest
import zarr
from trial.programs import library, load_first

KIB, MIB = 1 << 10, 1 << 20
LAYOUT = "user.lov"
EXTENSION = 0x40


def plain(size, count):
    """Returns the bytes of a `lov_user_md_v1`."""
    return struct.pack("<II16xIhh", 0x0BD10BD0, 1, size, count, -1)


def progressive(*components):
    """Returns the bytes of a `lov_comp_md_v1`. Each component is a pair of flags and a plain layout."""
    start = 32 + 48 * len(components)
    entries = [
        struct.pack("<II16xII16x", number + 1, flags, start + 32 * number, 32)
        for number, (flags, _) in enumerate(components)
    ]
    header = struct.pack("<IIIHH16x", 0x0BD60BD0, start + 32 * len(components), 0, 0, len(components))
    return b"".join([header, *entries, *(layout for _, layout in components)])


# Small files get one stripe and large ones six. The last component only reserves space.
PROGRESSIVE = progressive((0, plain(128 * KIB, 1)), (0, plain(64 * KIB, 6)), (EXTENSION, plain(4 * MIB, 0)))


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"needs a temporary folder whose file system has the attribute {name}")


@pytest.fixture
def lustre_job(cpu_job):
    stand_in = library("lustre.c", "lustre/liblustreapi.so.1")
    load_first(cpu_job, stand_in)
    cpu_job.environment.update(LD_PRELOAD=str(stand_in), LUSTRE_LOG=os.devnull, LUSTRE_STATUS="0")
    set_attribute(cpu_job.folder, LAYOUT, plain(2 * MIB, 8))
    cpu_job.add("x", np.arange(1000.0))
    return cpu_job


@pytest.mark.parametrize("layout", [plain(64 * KIB, 4), PROGRESSIVE], ids=["plain", "progressive"])
def test_large_writes_start_on_the_stripes_that_the_file_has(lustre_job, layout):
    os.setxattr(lustre_job.folder, LAYOUT, layout)
    noise = np.random.default_rng(0).integers(0, 2**32, (3, 200_001), dtype="u4")
    lustre_job.datasets.clear()
    lustre_job.expected.clear()
    lustre_job.add("x", noise, chunks=[1, 200_001])
    lustre_job.write(3)
    with h5py.File(lustre_job.output) as file:
        assert [file["x"].id.get_chunk_info(rank).byte_offset % (64 * KIB) for rank in range(3)] == [0] * 3


@pytest.mark.parametrize(
    ("folder", "keys", "expected"),
    [
        (plain(2 * MIB, 8), {"stripe_size": "4 MiB"}, plain(4 * MIB, 8)),
        (plain(2 * MIB, -1), {"stripe_size": "4 MiB"}, plain(4 * MIB, -1)),
        (plain(2 * MIB, 8), {"stripe_count": 3}, plain(2 * MIB, 3)),
        (PROGRESSIVE, {"stripe_size": "4 MiB"}, plain(4 * MIB, 6)),
    ],
    ids=["size", "size on all servers", "count", "size in a progressive folder"],
)
def test_one_setting_keeps_the_folders_other_and_the_usual_mode(lustre_job, folder, keys, expected):
    os.setxattr(lustre_job.folder, LAYOUT, folder)
    lustre_job.tables["output"].update(keys)
    lustre_job.write(None, shell='umask 007; exec "$@"')
    assert os.getxattr(lustre_job.output, LAYOUT) == expected
    assert stat.S_IMODE(lustre_job.output.stat().st_mode) == 0o660


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_an_empty_file_from_lfs_setstripe_is_filled_and_keeps_its_layout(lustre_job, mode):
    lustre_job.output.touch()
    os.setxattr(lustre_job.output, LAYOUT, PROGRESSIVE)
    lustre_job.tables["output"]["mode"] = mode
    lustre_job.write(2)
    assert os.getxattr(lustre_job.output, LAYOUT) == PROGRESSIVE


def test_a_file_with_contents_is_refused_and_its_replacement_keeps_its_layout(lustre_job):
    lustre_job.output.write_text("precious")
    os.setxattr(lustre_job.output, LAYOUT, plain(MIB, 5))
    assert "the file exists" in lustre_job.fail(1)
    lustre_job.tables["output"].update(mode="overwrite", stripe_size="8 MiB")
    lustre_job.write(None)
    assert os.getxattr(lustre_job.output, LAYOUT) == plain(8 * MIB, 5)


def acl(reader):
    """Returns a POSIX ACL that lets one more user read, in the form that Linux stores."""
    owner, user, group, mask, others, nobody = 0x01, 0x02, 0x04, 0x10, 0x20, 0xFFFFFFFF
    entries = [
        (owner, 7, nobody),
        (user, 5, reader),
        (group, 5, nobody),
        (mask, 5, nobody),
        (others, 0, nobody),
    ]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def inheritance(path):
    names = {LAYOUT, "system.posix_acl_access", "system.posix_acl_default"} & set(os.listxattr(path))
    return path.stat().st_mode, path.stat().st_gid, {name: os.getxattr(path, name) for name in names}


@pytest.mark.parametrize("reader", [4321, None], ids=["its own ACL", "no ACL"])
def test_a_stores_files_inherit_from_the_store_and_not_from_its_parent(lustre_job, reader):
    job, store = lustre_job, lustre_job.folder / "out.zarr"
    store.mkdir()
    os.chown(store, -1, 1234 if os.getuid() == 0 else max([os.getgid(), *os.getgroups()]))
    store.chmod(0o2750)
    os.setxattr(store, LAYOUT, plain(MIB, 2))
    set_attribute(job.folder, "system.posix_acl_default", acl(999))
    if reader:
        os.setxattr(store, "system.posix_acl_access", acl(reader))
        os.setxattr(store, "system.posix_acl_default", acl(reader))
    of_store = inheritance(store)
    (store / "sample").touch()
    os.setxattr(store / "sample", LAYOUT, plain(MIB, 2))
    of_files = inheritance(store / "sample")
    (store / "sample").unlink()

    for mode, name in [("create", "a"), ("append", "b"), ("overwrite", "c")]:
        job.tables["output"].update(path=store.name, mode=mode)
        job.datasets[0]["name"] = name
        job.run(2)
        np.testing.assert_array_equal(zarr.open_group(store, mode="r")[name][...], job.expected["x"])
        assert inheritance(store) == of_store, mode
        for path in filter(os.path.isfile, store.rglob("*")):
            assert inheritance(path) == of_files, (mode, path)
