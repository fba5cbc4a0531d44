"""Prints the provider x memory table and the totals for directories of results.

A directory holds, for each test process, the cases that it reported (X.tsv) and how it ended:
either X.run, which results.sh writes, or an entry in meson.json, which is Meson's test log.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

OUTCOMES = ("passed", "failed", "skipped")
MESON_OUTCOMES = {"OK": "passed", "EXPECTEDFAIL": "passed", "SKIP": "skipped"}
NO_MEMORY = "-"
MEMORY_ORDER = ("host", "sim", "cuda", "hip", NO_MEMORY)
MODES_PREFIX = "strict:modes="
# How unittest and the memory tests, which write no results file, say that they skipped a case.
PRINTED_SKIP = re.compile(r"\.\.\. skipped ['\"](.*)['\"]$|^skipped: (.*)", re.MULTILINE)


class Case(NamedTuple):
    label: str
    memory: str
    outcome: str
    name: str
    reason: str

    @property
    def row(self) -> str:
        return re.sub(rf"(?<={MODES_PREFIX})\S*", "*", self.label)


def read_lines(path: Path) -> list[str]:
    text = path.read_text(errors="replace") if path.exists() else ""
    return [line for line in text.split("\n") if line]


def parse_case(line: str, label: str) -> Case:
    fields = line.split("\t", 4)
    if len(fields) < 4 or fields[2] not in OUTCOMES:
        return Case(label, NO_MEMORY, "failed", "a line of results", f"malformed: {line!r}")
    return Case(*[*fields, ""][:5])


def process_cases(process: Case, report: Path | None, must_pass_a_case: bool) -> list[Case]:
    """The cases that a process reported, and the process itself where they do not explain it."""
    cases = [parse_case(line, process.label) for line in (read_lines(report) if report else [])]
    outcomes = {case.outcome for case in cases}
    if "failed" in outcomes:
        return cases
    if process.outcome == "failed":
        return [*cases, process]
    if must_pass_a_case and "passed" not in outcomes:
        return [*cases, process._replace(outcome="failed", reason="no case passed")]
    return cases or [process]


def recorded_cases(directory: Path) -> Iterator[Case]:
    for run in sorted(directory.glob("*.run")):
        kind, label, name, outcome, reason = run.read_text().rstrip("\n").split("\t", 4)
        process = Case(label, NO_MEMORY, outcome, name, reason)
        yield from process_cases(process, run.with_suffix(".tsv"), kind == "suite")


def meson_cases(directory: Path) -> Iterator[Case]:
    for line in read_lines(directory / "meson.json"):
        test = json.loads(line)
        label = test["env"].get("YONDER_TEST_LABEL") or test["env"].get("FI_PROVIDER") or "default"
        outcome = MESON_OUTCOMES.get(test["result"], "failed")
        stdout = test["stdout"] or ""
        if outcome == "skipped":
            reason = (stdout + test.get("stderr", "")).strip().rpartition("\n")[2]
        else:
            reason = f"{test['result']}, exit status {test['returncode']}"
        marker = re.search(r"^# results: (\S+)", stdout, re.MULTILINE)
        report = directory / marker[1] if marker else None
        process = Case(label, NO_MEMORY, outcome, test["name"], reason)
        yield from process_cases(process, report, must_pass_a_case=False)
        if outcome != "skipped":
            for skip in PRINTED_SKIP.finditer(f"{stdout}\n{test.get('stderr', '')}"):
                yield process._replace(outcome="skipped", reason=skip[1] or skip[2])


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])


def print_table(cases: Sequence[Case]) -> None:
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    labels: dict[str, set[str]] = defaultdict(set)
    for case in cases:
        cells[case.row, case.memory][case.outcome] += 1
        labels[case.row].add(case.label)
    present = {case.memory for case in cases}
    memories = [memory for memory in MEMORY_ORDER if memory in present]
    memories += sorted(present - set(MEMORY_ORDER))

    table = [["provider", *("other" if memory == NO_MEMORY else memory for memory in memories)]]
    for row in sorted(labels):
        title = f"{row} ({len(labels[row])} sets)" if MODES_PREFIX in row else row
        table.append([title, *(describe(cells[row, memory]) or "-" for memory in memories)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("   ".join(map(str.ljust, line, widths)).rstrip())


def print_skips(cases: Sequence[Case]) -> None:
    by_reason: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.outcome == "skipped":
            by_reason[case.reason or "no reason given"].append(case)
    for reason, skipped in sorted(by_reason.items()):
        names = {case.name for case in skipped}
        what = names.pop() if len(names) == 1 else f"{len(names)} cases"
        rows = ", ".join(sorted({case.row for case in skipped}))
        print(f"Skipped ({len(skipped)}): {reason}\n    {what}; on {rows}")


def print_failures(cases: Sequence[Case]) -> None:
    for case in sorted(case for case in cases if case.outcome == "failed"):
        where = case.label if case.memory == NO_MEMORY else f"{case.label}, {case.memory}"
        print(f"FAILED [{where}] {case.name}" + (f": {case.reason}" if case.reason else ""))


def main(directories: Sequence[Path]) -> int:
    cases = [
        case
        for directory in directories
        for case in (*meson_cases(directory), *recorded_cases(directory))
    ]
    if not cases:
        cases = [Case("default", NO_MEMORY, "failed", "the run", "nothing ran")]
    print()
    print_skips(cases)
    print()
    print_table(cases)
    print()
    print_failures(cases)
    totals = Counter(case.outcome for case in cases)
    print(", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES))
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
