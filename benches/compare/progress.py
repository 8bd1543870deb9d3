"""The log of a job, which prints each result as it comes, and lets the job go on after a failure."""

import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import defaults_report
from cells import mean
from results import MODES, Results

Record = dict[str, Any]
# This is a section and a case.
Key = tuple[str, str]


def summary(record: Record) -> str:
    """Returns a line for a record. A held step or a cliff has the cells of its row in the final table."""
    results = Results([record])
    for row in *defaults_report.held_rows(results), *defaults_report.cliff_rows(results):
        return " | ".join(row)
    case = results.case(record["section"], record["case"], record["ranks"])
    units = {"seconds": "GB/s", **{mode: f"GB/s {mode}" for mode in MODES}, "ratio": "to 1"}
    figures = ", ".join(f"{mean(case.series[key])} {unit}" for key, unit in units.items() if case.series[key])
    return " | ".join([record["case"], *([case.fault] if case.fault else [record["array"], figures])])


@dataclasses.dataclass(frozen=True)
class Log:
    """The job's records are the lines of `path` from the byte `start` on."""

    path: Path
    start: int
    ranks: int

    @property
    def _running(self) -> Path:
        """This file names the case that is running, so that a crash can be laid to that case."""
        return self.path.with_name("running.json")

    def add(self, record: Record) -> None:
        record = {"ranks": self.ranks, **record}
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        if "case" in record:
            print(f"{record['section']}: {summary(record)}", file=sys.stderr, flush=True)

    def read(self) -> tuple[Counter[Key], set[Key]]:
        """Returns how many records each case has, and the cases that are missing or have failed."""
        records = [
            r for r in map(json.loads, self.path.read_bytes()[self.start :].splitlines()) if "case" in r
        ]
        dropped = {(r["section"], r["case"]) for r in records if "missing" in r or "failed" in r}
        return Counter((r["section"], r["case"]) for r in records), dropped

    def begin(self, section: str, case: str) -> None:
        self._running.write_text(json.dumps([section, case]))

    def end(self) -> None:
        self._running.unlink(missing_ok=True)

    def fail_running_case(self, why: str) -> bool:
        """Records a failure of the running case, unless it has one. Returns whether a case was running."""
        if not self._running.exists():
            return False
        section, case = json.loads(self._running.read_text())
        self.end()
        if (section, case) not in self.read()[1]:
            self.add({"section": section, "case": case, "failed": why})
        return True
