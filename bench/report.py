"""Figures, their targets, and the Markdown tables that show them."""

from typing import NamedTuple

from msgspec import Struct, field


class Figure(Struct, frozen=True):
    value: float
    unit: str = ""

    def __str__(self) -> str:
        size = abs(self.value)
        whole = size >= 100 or isinstance(self.value, int)
        decimals = 0 if whole else 1 if size >= 10 and self.unit != "%" else 2
        return self.with_unit(f"{self.value:,.{decimals}f}")

    def with_unit(self, number: str) -> str:
        return number + (self.unit if self.unit in "×%" else f" {self.unit}")


class Verdict(NamedTuple):
    """The last three cells of a row."""

    figure: Figure | str
    target: str
    result: str


def ms(seconds: float) -> Figure:
    return Figure(seconds * 1000, "ms")


def mb(size: float) -> Figure:
    return Figure(size / 1e6, "MB")


def times(ratio: float) -> Figure:
    return Figure(ratio, "×")


def percent(share: float) -> Figure:
    return Figure(share * 100, "%")


def judge(figure: Figure | str, target: str, met: bool) -> Verdict:
    return Verdict(figure, target, "met" if met else "MISSED")


def at_most(figure: Figure, bound: float) -> Verdict:
    return judge(figure, figure.with_unit(f"≤ {bound:,g}"), figure.value <= bound)


def at_least(figure: Figure, bound: float) -> Verdict:
    return judge(figure, figure.with_unit(f"≥ {bound:,g}"), figure.value >= bound)


def against(seconds: float, other: float, bound: float | None = None) -> list[Figure | Verdict]:
    """Two times and their ratio."""
    ratio = times(seconds / other)
    return [ms(seconds), ms(other), at_most(ratio, bound) if bound else ratio]


class Table(Struct):
    title: str
    columns: list[str]
    note: str = ""
    rows: list[list[Figure | str]] = field(default_factory=list)

    def add(self, *cells: Figure | str | Verdict) -> None:
        """A verdict fills the last column, and two more for its target and result."""
        self.rows.append([part for cell in cells for part in (cell if isinstance(cell, Verdict) else [cell])])

    @property
    def missed(self) -> bool:
        return any("MISSED" in row for row in self.rows)

    def __str__(self) -> str:
        header = [*self.columns, "Target", "Result"][: max(map(len, self.rows))]
        lines = [[*map(str, row), *[""] * (len(header) - len(row))] for row in (header, *self.rows)]
        first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        body = (" | ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)
        table = "\n".join(f"| {line} |" for line in body)
        return "\n\n".join(filter(None, (f"### {self.title}", table, self.note))) + "\n"
