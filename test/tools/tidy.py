"""Runs clang-tidy on the named files in parallel, skipping those that passed as they are now.

A header is checked through a source file that includes it.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

SOURCE_DIR = Path(__file__).resolve().parents[2]
HEADER_SUFFIXES = (".h", ".hpp")
# The compile commands are GCC's, and may name warnings that clang lacks.
TIDY_OPTIONS = ("--quiet", "--extra-arg=-Wno-unknown-warning-option")
# The analyser takes the callbacks that CLI11 stores for leaks, on lines that NOLINT cannot reach.
CLI11_OPTION = "--checks=-clang-analyzer-cplusplus.NewDeleteLeaks"


class Unit(NamedTuple):
    source: Path
    target: str
    directory: Path
    compiler: tuple[str, ...]
    flags: tuple[str, ...]


def parse_unit(entry: dict[str, str]) -> Unit:
    directory = Path(entry["directory"])
    words = shlex.split(entry["command"])
    first_flag = next(index for index, word in enumerate(words) if word.startswith("-"))
    # Meson ends each command with the outputs and the source.
    flags = takewhile(lambda word: word not in ("-MD", "-o"), words[first_flag:])
    return Unit(
        source=(directory / entry["file"]).resolve(),
        target=Path(entry["output"]).parent.name,
        directory=directory,
        compiler=tuple(words[:first_flag]),
        # Headers found by a relative path would not match the header filter.
        flags=tuple(
            f"-I{(directory / flag[2:]).resolve()}" if flag.startswith("-I") else flag
            for flag in flags
        ),
    )


def read_units(build_dir: Path) -> dict[Path, Unit]:
    """One compile command for each source file, however many targets build it."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    return {unit.source: unit for unit in map(parse_unit, reversed(entries))}


@cache
def inputs(unit: Unit) -> frozenset[Path]:
    """The source and every header that it includes; empty if it does not preprocess."""
    rule = subprocess.run(
        [*unit.compiler, *unit.flags, "-M", str(unit.source)],
        cwd=unit.directory,
        capture_output=True,
        text=True,
        check=False,
    )
    names = shlex.split(rule.stdout.replace("\\\n", " "))[1:] if rule.returncode == 0 else []
    return frozenset(Path(os.path.normpath(unit.directory / name)) for name in names)


@cache
def file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@cache
def version_of(program: str) -> str:
    return subprocess.check_output([program, "--version"], text=True)


def fingerprint(unit: Unit, program: str) -> str:
    configurations = [folder / ".clang-tidy" for folder in unit.source.parents]
    digest = hashlib.sha256(repr((version_of(program), unit)).encode())
    for path in [Path(__file__), *filter(Path.exists, configurations), *sorted(inputs(unit))]:
        digest.update(file_digest(path))
    return digest.hexdigest()


def select_units(files: Sequence[Path], units: dict[Path, Unit]) -> list[Unit]:
    selected = [units[file] for file in files if file in units]
    for file in files:
        if file in units:
            continue
        includer = None
        if file.suffix in HEADER_SUFFIXES:
            namesakes = [unit for unit in units.values() if unit.source.stem == file.stem]
            candidates = (*selected, *namesakes, *units.values())
            includer = next((unit for unit in candidates if file in inputs(unit)), None)
        if includer is None:
            print(f"clang-tidy: skipped {os.path.relpath(file)}: this build does not compile it")
        elif includer not in selected:
            selected.append(includer)
    return selected


def unify(units: Sequence[Unit], folder: Path) -> list[Unit]:
    """Replaces the C++ sources of each target with one source file that includes them all."""
    separate = []
    groups: dict[str, list[Unit]] = defaultdict(list)
    for unit in units:
        if unit.source.suffix == ".cpp":
            groups[unit.target].append(unit)
        else:
            separate.append(unit)
    shutil.copy(SOURCE_DIR / ".clang-tidy", folder)
    unified = []
    for target, members in groups.items():
        # The static analyser enters included sources only from a file with this in its name.
        source = folder / f"UnifiedSource-{target}.cpp"
        source.write_text("".join(f'#include "{unit.source}"  // NOLINT\n' for unit in members))
        unified.append(members[0]._replace(source=source))
    # The longest runs start first, so that no core is idle at the end.
    return sorted(unified, key=lambda unit: -len(groups[unit.target])) + separate


def check(unit: Unit, program: str, passed_dir: Path) -> bool:
    stamp = passed_dir / fingerprint(unit, program)
    if inputs(unit) and stamp.exists():
        return True
    own_headers = f"--header-filter=^{re.escape(str(SOURCE_DIR))}/(include|lib|apps|test|python)/"
    options = [*TIDY_OPTIONS, own_headers]
    if any(header.name == "CLI.hpp" for header in inputs(unit)):
        options.append(CLI11_OPTION)
    tidy = subprocess.run(
        [program, *options, str(unit.source), "--", *unit.flags],
        cwd=unit.directory,
        capture_output=True,
        text=True,
        check=False,
    )
    if tidy.returncode == 0:
        stamp.touch()
    else:
        errors = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", tidy.stderr)
        print(f"clang-tidy: {os.path.relpath(unit.source)}\n{tidy.stdout}{errors}", flush=True)
    return tidy.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", default="clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--unity", action="store_true", help="check each target as one source file")
    parser.add_argument("build_dir", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    passed_dir = arguments.build_dir / "cache" / "clang-tidy"
    passed_dir.mkdir(parents=True, exist_ok=True)
    files = [file.resolve() for file in arguments.files]
    units = select_units(files, read_units(arguments.build_dir))
    if arguments.unity:
        units = unify(units, passed_dir.parent)
    check_unit = partial(check, program=arguments.clang_tidy, passed_dir=passed_dir)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(check_unit, units))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} translation units are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
