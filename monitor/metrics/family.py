"""A metric family that writes its own Prometheus text.

A fleet of 1,000 agents has about 100,000 series. prometheus_client builds and escapes an object for each at every
scrape, which would stall the worker; here a row's labels are escaped once, and its lines come from one template.
"""

from collections.abc import Iterator, Mapping, Sequence

SeriesLabels = tuple[str, ...]
Cell = tuple[list[float], int]
_LABELS = "\0"  # stands for a row's labels in the template


class Family:
    """A row for each set of label values, holding a number for each value of one more label.

    A row is exported whole, so a rare outcome is at zero before it first happens.
    """

    def __init__(self, name: str, meaning: str, labels: SeriesLabels, across: Mapping[str, Sequence[object]]) -> None:
        kind = "counter" if name.endswith("_total") else "gauge"
        self._head = f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n".encode()
        self._labels = labels
        self._columns = {value: index for values in across.values() for index, value in enumerate(values)} or {"": 0}
        ends = [f',{label}="{value}"' for label, values in across.items() for value in values] or [""]
        self._template = "".join(f"{name}{{{_LABELS}{end}}} %r\n" for end in ends).encode()
        self._rows: dict[SeriesLabels, list[float]] = {}
        self._written: list[bytes] = []  # each row's labels

    def __contains__(self, labels: SeriesLabels) -> bool:
        return labels in self._rows

    def row(self, labels: SeriesLabels) -> list[float]:
        row = self._rows.get(labels)
        if row is None:
            row = self._rows[labels] = [0] * len(self._columns)
            pairs = zip(self._labels, labels, strict=True)
            self._written.append(",".join(f'{name}="{_escaped(value)}"' for name, value in pairs).encode())
        return row

    def cell(self, labels: SeriesLabels, column: str = "") -> Cell:
        return self.row(labels), self._columns[column]

    def add(self, labels: SeriesLabels, count: float, column: str = "") -> None:
        self.row(labels)[self._columns[column]] += count

    def text(self) -> Iterator[bytes]:
        yield self._head
        template, mark = self._template, _LABELS.encode()
        for labels, row in zip(self._written, self._rows.values(), strict=True):
            yield (template % tuple(row)).replace(mark, labels)


class Families(list[Family]):
    def declare(self, name: str, meaning: str, *labels: str, **across: Sequence[object]) -> Family:
        self.append(Family(name, meaning, labels, across))
        return self[-1]


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
