"""What all sources hold together, and whether that is what a reader asks for."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from yonder._errors import ArgumentError, NotFoundError
from yonder.weights._holdings import logger, some_of
from yonder.weights._layout import Layout

_CONVERSIONS = {
    # Only these first two round.
    "float32": ("bfloat16", "float16", "float64"),
    "bfloat16": ("float32", "float64"),
    "float16": ("float32", "float64"),
    "uint8": ("int16", "int32", "int64"),
    "int8": ("int16", "int32", "int64"),
    "int16": ("int32", "int64"),
    "int32": ("int64",),
}


def _numbered(words: list[str]) -> tuple[dict[str, int], Any]:
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    return numbers, numpy.fromiter(map(numbers.__getitem__, words), "int64", len(words))


def _type_of(layout: Layout, row: int) -> str:
    return f"{layout.dtypes[row]}{list(layout.full_shape_of(row))}"


class Catalog:
    """`sources` names each layout's owner in errors."""

    def __init__(self, layouts: Sequence[Layout], sources: Sequence[str]) -> None:
        self.shards = shards = Layout.joined(layouts)
        self.sources = sources
        self.source = numpy.repeat(range(len(layouts)), [len(one.names) for one in layouts])
        self._tensor_by_name, tensor = _numbered(shards.names)
        self._rows = numpy.argsort(tensor, kind="stable")
        self._bounds = numpy.append(0, numpy.bincount(tensor).cumsum())
        first = self._rows[self._bounds[tensor]]
        types = numpy.column_stack((_numbered(shards.dtypes)[1], shards.axes, shards.full_shape))
        odd_rows = numpy.flatnonzero((types != types[first]).any(1))
        self._odd_row_by_name = {shards.names[row]: row for row in odd_rows}

    def rows_of(self, name: str) -> Any:
        """Returns the rows of `shards` that belong to a tensor."""
        tensor = self._tensor_by_name[name]
        rows = self._rows[self._bounds[tensor] : self._bounds[tensor + 1]]
        if (odd := self._odd_row_by_name.get(name)) is not None:
            one, other = (
                f"{_type_of(self.shards, row)} at {self.sources[self.source[row]]}"
                for row in (rows[0], odd)
            )
            raise ArgumentError(f"{name!r} is {one}, but {other}")
        return rows

    @functools.cached_property
    def tensors(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        firsts = {name: self.rows_of(name)[0] for name in self._tensor_by_name}
        shards = self.shards
        return {name: (shards.dtypes[n], shards.full_shape_of(n)) for name, n in firsts.items()}

    def _is_tied(self, rows: Any, name: str) -> bool:
        others = self.rows_of(name)
        return all(
            numpy.array_equal(column[rows], column[others])
            for column in (self.source, self.shards.region)
        )

    def match(self, wanted: Layout) -> list[tuple[int, Any]]:
        """Returns one row of each tied group, and the shards of its tensor."""
        matches, missing = [], []
        for group in wanted.tied:
            known = [row for row in group if wanted.names[row] in self._tensor_by_name]
            if not known:
                missing.append(wanted.names[group[0]])
                continue
            row, name = known[0], wanted.names[known[0]]
            rows = self.rows_of(name)
            if apart := [
                wanted.names[other]
                for other in known[1:]
                if not self._is_tied(rows, wanted.names[other])
            ]:
                logger.warning(
                    "%r is pulled for %s too, as they are tied here but not at the trainer",
                    name,
                    some_of(apart),
                )
            theirs, ours = self.shards.dtypes[rows[0]], wanted.dtypes[row]
            if self.shards.full_shape_of(rows[0]) != wanted.full_shape_of(row):
                cause = "the shapes differ"
            elif ours != theirs and ours not in _CONVERSIONS.get(theirs, ()):
                cause = "a type may only be widened, or rounded from float32 to a 16-bit float"
            else:
                matches.append((row, rows))
                continue
            raise ArgumentError(
                f"{name!r} is published as {_type_of(self.shards, rows[0])}, but is "
                f"{_type_of(wanted, row)} here: {cause}"
            )
        if missing:
            missing = list(dict.fromkeys(missing))
            raise NotFoundError(f"no publisher has {some_of(missing)}", "not_found")
        return matches
