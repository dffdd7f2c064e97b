"""A report: one long table with a row for each figure, and notes on it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

FORMAT = 2
Estimate = Mapping[str, float]  # "value", and "low" and "high" if it has an interval.
Figures = Mapping[str, Estimate | float | None]  # By metric. None where it cannot be measured.


class ReportRow(NamedTuple):
    method: str
    metric: str
    group: str  # Rows of a group are shown as one table, such as those of one attacker.
    value: float
    low: float | None = None
    high: float | None = None


@dataclasses.dataclass
class Group:
    notes: list[str] = dataclasses.field(default_factory=list)
    is_detail: bool = False  # Left out of Markdown, and folded in HTML.


@dataclasses.dataclass
class Report:
    title: str
    subject: str = ""  # The method that a sweep compares across its runs.
    about: dict[str, Any] = dataclasses.field(default_factory=dict)  # What was measured, and with what.
    notes: list[str] = dataclasses.field(default_factory=list)
    digits: int = 2  # Shown after the decimal point.
    groups: dict[str, Group] = dataclasses.field(default_factory=dict)
    rows: list[ReportRow] = dataclasses.field(default_factory=list)

    def add(
        self, group: str, methods: Mapping[str, Figures], notes: Iterable[str] = (), is_detail: bool = False
    ) -> None:
        self.groups.setdefault(group, Group(is_detail=is_detail)).notes.extend(notes)
        for method, figures in methods.items():
            for metric, figure in figures.items():
                if isinstance(figure, Mapping):
                    self.rows.append(
                        ReportRow(method, metric, group, **{k: float(x) for k, x in figure.items()})
                    )
                elif figure is not None:
                    self.rows.append(ReportRow(method, metric, group, float(figure)))

    def rows_of(self, group: str) -> list[ReportRow]:
        return [row for row in self.rows if row.group == group]

    def column(self, group: str, metric: str) -> dict[str, ReportRow]:
        """By method."""
        return {row.method: row for row in self.rows_of(group) if row.metric == metric}

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | dataclasses.asdict(self) | {"rows": [row._asdict() for row in self.rows]}
