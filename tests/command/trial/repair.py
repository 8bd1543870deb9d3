"""What comes after a crash: recovery, and the next job."""

import json

from .contents import exactly, read
from .programs import play
from .script import File, Script


def datasets_of(window):
    return {name: dataset for contents in filter(None, window) for name, dataset in contents.datasets.items()}


def recover(job, path, window):
    """Runs the command. Returns the epoch that the file then matches, and what the command said."""
    result = job.start(["recover", "--json", path], None)
    assert result.returncode == 0, result.stderr
    found, said = exactly(read(path, datasets_of(window)), window), json.loads(result.stdout)
    assert said["steps"] == found.steps
    return found, said


def append_to_all(job, files, ranks=2):
    """`files` has each path's window. Opening must give an epoch of the window, and a step must extend it."""
    script = Script(1)
    copies = {path: path.with_name(f"opened-{path.name}") for path in files if path.exists()}
    for path, copy in copies.items():
        copy.write_bytes(path.read_bytes())
        File(script, copy, "append").close()
    play(job, script)

    script, appended = Script(ranks, seed=1), []
    for path, window in files.items():
        assert path in copies or window[0] is None, f"{path} is lost"
        before = None
        if path in copies:
            before = exactly(read(copies[path], datasets_of(window)), window)
            copies[path].unlink()
        file = File(script, path, "append", before)
        # What a step leaves out must not show what the dead job had written there.
        with file.step():
            pass
        file.append()
        appended.append(file.close())
    play(job, script)
    for file in appended:
        exactly(read(file.path, file.now.datasets), [file.now])
        file.path.unlink()


def append_to_states(job, states):
    for start in range(0, len(states), 200):
        part = enumerate(states[start : start + 200], start)
        append_to_all(job, {state.save(job.folder / f"{n}.h5"): state.window for n, state in part})
