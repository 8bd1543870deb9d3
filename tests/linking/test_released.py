"""Programs built against version 0.1.0 keep working. released/ has its header, which never changes."""

import re

import h5py

from installation import C_FLAGS, HERE, MPICC, succeed


def declarations(folder):
    text = re.sub(r"/\*.*?\*/", "", (folder / "gpuwrite.h").read_text(), flags=re.S)
    text = " ".join(text.split())
    structs = {name: fields for fields, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text)}
    others = re.findall(r"GPUWRITE_\w+ (?:= )?\(?-?\d+|\w+ \*?\(?\*?gpuwrite_\w+\)?\([^()]*\);", text)
    return structs, set(others)


def test_the_header_has_only_grown_and_its_structs_at_their_ends(installation):
    old_structs, old_others = declarations(HERE / "released")
    structs, others = declarations(installation.prefix / "include")
    assert len(old_structs) == 5
    assert {"GPUWRITE_STEPS = 1", "gpuwrite_status gpuwrite_flush(gpuwrite_file *file);"} <= old_others
    assert old_others <= others
    for name, fields in old_structs.items():
        assert structs[name].startswith(fields), name


def test_a_program_built_against_it_runs_with_this_library(installation, cpu_site):
    program = cpu_site.folder / "released"
    flags = [*C_FLAGS, f"-I{HERE}/released", *installation.libraries, "-ldl"]
    succeed(MPICC, HERE / "released.c", *flags, "-o", program)
    cpu_site.run(program, 2)
    with h5py.File(cpu_site.output) as file:
        assert file["u"][()].tolist() == [[[-1, 1, 2], [-1, 3, 4]] * 2]
        assert (file["u"].chunks, file["u"].compression) == ((1, 2, 3), None)
