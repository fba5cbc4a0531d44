"""Checks that the library's includes go one way: down its layers, and in no cycle."""

import graphlib
import pathlib
import re
import sys

# Each folder, and the others that it may include. docs/architecture.md explains them.
LAYERS: dict[str, set[str]] = {
    "base": set(),
    "plan": {"base"},
    "wire": {"base"},
    "memory": {"base"},
    "fabric": {"base", "memory"},
    "control": {"base", "wire", "memory", "fabric"},
    "path": {"base", "plan", "wire", "memory", "fabric", "control"},
    "engine": {"base", "plan", "wire", "memory", "fabric", "control", "path"},
    "api": {"base", "plan", "wire", "memory", "fabric", "control", "path", "engine"},
    "c": {"base"},
}


def includes_in(root: pathlib.Path) -> dict[str, set[str]]:
    """Maps each component, which is a header with its source file, to those that it includes."""
    graph: dict[str, set[str]] = {}
    for file in sorted(root.rglob("*.[ch]pp")):
        component = str(file.relative_to(root).with_suffix(""))
        named = re.findall(r'^#include "(.*)\.hpp"', file.read_text(), re.MULTILINE)
        own = {name for name in named if (root / f"{name}.hpp").exists()}
        graph.setdefault(component, set()).update(own - {component})
    return graph


def problems_in(graph: dict[str, set[str]]) -> list[str]:
    problems = []
    for component, included in graph.items():
        layer = component.partition("/")[0]
        problems += [
            f"{component} includes {other}, which is not in a layer below it"
            for other in sorted(included)
            if other.partition("/")[0] not in LAYERS[layer] | {layer}
        ]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        problems.append("these include each other: " + " <- ".join(cycle.args[1]))
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(problems_in(includes_in(pathlib.Path(sys.argv[1])))) or None)
