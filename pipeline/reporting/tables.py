"""A report's tables, before they take any format."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mean, stdev
from typing import Literal

from pipeline.artifacts.evaluations import ThreatInfo
from pipeline.config.documents import flatten
from pipeline.config.values import format_radius
from pipeline.methods import stored_cost
from pipeline.reporting import paper
from pipeline.reporting.entries import SEE_WARNING, UNFINISHED, UNTRUSTED, Entry
from pipeline.reporting.intervals import Estimate, mean_score, paired_difference, proportion
from pipeline.reporting.naming import Naming

# With more evaluations than this, each is compared with the first only.
ALL_PAIRS_UP_TO = 5


@dataclass(frozen=True)
class Row:
    name: str
    suite: str
    images: int | None
    attack_steps: float | None
    figures: Mapping[str, Estimate]
    entries: Sequence[Entry] = ()  # what it was made from, which is nothing for the paper's rows
    seeds: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} ({self.seeds} seeds)" if self.seeds else self.name

    @property
    def is_main(self) -> bool:
        """False for the rows that are there for comparison: the paper's, and AutoAttack's alone."""
        return bool(self.entries) and not any(entry.is_part for entry in self.entries)

    @property
    def is_untrusted(self) -> bool:
        return not all(entry.results.trusted for entry in self.entries)

    @property
    def is_unfinished(self) -> bool:
        return any(entry.results.model.unfinished for entry in self.entries)

    @property
    def has_warning(self) -> bool:
        return any(entry.results.warnings for entry in self.entries)

    @property
    def marks(self) -> tuple[str, ...]:
        if len(self.entries) == 1:
            return self.entries[0].marks
        marks = {
            UNTRUSTED: self.is_untrusted,
            UNFINISHED: self.is_unfinished,
            SEE_WARNING: self.has_warning,
        }
        return tuple(mark for mark, applies in marks.items() if applies)


@dataclass(frozen=True)
class Table:
    kind: Literal["accuracy", "seeds", "difference"]
    setting: str
    note: str
    rows: Sequence[Row]
    intervals: bool = True  # whether they are shown

    @cached_property
    def columns(self) -> dict[str, str]:
        """The heading of each figure: the paper's columns first, and then any other threats."""
        threats = {
            name: threat
            for row in self.rows
            for entry in row.entries
            for name, threat in entry.results.threats.items()
        }
        largest = {threat.smaller_than for threat in threats.values()}  # of several radii
        headings = paper.COLUMNS | {
            name: describe_threat(threat) if name in largest else threat.label
            for name, threat in threats.items()
        }
        present = {name for row in self.rows for name in row.figures}
        return {name: heading for name, heading in headings.items() if name in present}

    def is_best(self, row: Row, column: str) -> bool:
        """Only the main rows compete, and only if they can be trusted."""
        competes = row.is_main and not row.is_untrusted and column in row.figures
        return competes and row.figures[column].value == self._best.get(column)

    @cached_property
    def _best(self) -> dict[str, float]:
        best = {}
        for column in self.columns if self.kind != "difference" else ():
            rows = [row for row in self.rows if row.is_main and column in row.figures]
            values = [row.figures[column].value for row in rows if not row.is_untrusted]
            if len(rows) > 1 and values:
                best[column] = max(values)
        return best


def build_tables(
    entries: Sequence[Entry], naming: Naming | None = None, intervals: bool = True
) -> list[Table]:
    """The entries already have the user's names and order, which the other rows get here."""
    names = naming or Naming()

    def named(rows: Iterable[Row]) -> list[Row]:
        rows = [replace(row, name=names.name(row.name)) for row in rows]
        return sorted(rows, key=lambda row: names.place(row.name))

    tables = []
    for group in comparable_groups(entries):
        setting = describe_setting(group)
        measured = [each for entry in group for each in (entry, entry.autoattack_alone()) if each]
        published = [
            each for each in paper.TABLES if any(each.covers(entry.results) for entry in group)
        ]
        rows = [
            *map(_measured_row, measured),
            *named(row for each in published for row in _paper_rows(each)),
        ]
        note = "Accuracy in per cent" + (", with 95% intervals." if intervals else ".")
        note = " ".join(dict.fromkeys([note, *(each.note for each in published)]))
        paired = ", with paired 95% intervals." if intervals else "."
        tables += [
            Table("accuracy", setting, note, rows, intervals),
            Table(
                "seeds",
                setting,
                "Mean ± standard deviation over seeds.",
                named(_seed_rows(measured)),
            ),
            Table(
                "difference",
                setting,
                f"Differences in points on the same images{paired}",
                list(_difference_rows(group)),
                intervals,
            ),
        ]
    return [table for table in tables if table.rows]


def comparable_groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Entries go together if they have the same data and union, and no other threat differs."""
    groups: list[tuple[object, dict[str, object], list[Entry]]] = []
    for entry in entries:
        setting = entry.results.data.fingerprint, entry.results.radii
        threats = {name: threat.identity for name, threat in entry.results.threats.items()}
        for their_setting, their_threats, members in groups:
            if setting == their_setting and their_threats | threats == threats | their_threats:
                their_threats |= threats
                members.append(entry)
                break
        else:
            groups.append((setting, dict(threats), [entry]))
    return [members for _, _, members in groups]


def describe_setting(group: Sequence[Entry]) -> str:
    threats = {name: threat for entry in group for name, threat in entry.results.threats.items()}
    inside: list[str] = []
    outside: list[str] = []
    for threat in threats.values():
        (inside if threat.in_union else outside).append(describe_threat(threat))
    text = f"{group[0].results.data.name} at {', '.join(inside)}"
    return f"{text}; {', '.join(outside)}, outside the union" if outside else text


def describe_threat(threat: ThreatInfo) -> str:
    radius = "" if threat.smaller_than else format_radius(threat.radius)  # Its label has it.
    return " ".join(filter(None, [threat.label, radius, threat.detail]))


def _measured_row(entry: Entry) -> Row:
    results, recipe = entry.results, entry.results.model.recipe
    figures = {
        name: (mean_score if name == "average" and len(results.radii) > 1 else proportion)(scores)
        for name, scores in entry.scores().items()
    }
    cost = stored_cost(recipe.method) if recipe else None
    steps = round(cost.attack_steps, 2) if cost else None
    others = ["random model"] * results.random + [
        f"{threat.label} by {threat.attack}"
        for threat in results.threats.values()
        if threat.in_union and threat.attack != results.suite
    ]
    return Row(
        entry.label, "; ".join([results.suite, *others]), results.images, steps, figures, [entry]
    )


def _paper_rows(table: paper.PaperTable) -> Iterator[Row]:
    for name, (steps, *values) in table.rows.items():
        figures = {
            key: Estimate(value / 100) for key, value in zip(paper.COLUMNS, values, strict=False)
        }
        yield Row(f"{name} (paper, Table {table.number})", "AutoAttack", None, steps, figures)


def _seed_rows(group: Sequence[Entry]) -> Iterator[Row]:
    """One row for each set of runs that differ in their seed alone, named by what sets it apart.

    Runs are averaged only at the same stage: all finished, or all at one step.
    """
    families: dict[str, dict[int, Entry]] = defaultdict(dict)
    # Where a run was evaluated twice, the lower figure comes later and is the one that counts.
    for entry in sorted(group, key=lambda entry: -entry.results.union):
        results, model = entry.results, entry.results.model
        if model.recipe:
            settings = flatten(model.recipe.identity()) | {
                "seed": None,
                "lineage": model.lineage,
                "weights": model.weights,
                "step": model.step if model.unfinished else "final",
                "suite": results.suite,
                "images": results.images,
            }
            families[json.dumps(settings, sort_keys=True)][model.recipe.seed] = entry
    repeated = [
        (json.loads(key), list(seeds.values())) for key, seeds in families.items() if len(seeds) > 1
    ]
    places = {id(entry): place for place, entry in enumerate(group)}
    repeated.sort(key=lambda family: min(places[id(entry)] for entry in family[1]))
    for settings, members in repeated:
        apart = [
            f"{key}={value}"
            for key, value in settings.items()
            if key not in ("suite", "images")
            and any(other.get(key, value) != value for other, _ in repeated)
        ]
        # The hash means nothing to a reader, so it is shown only if nothing else differs.
        apart = [each for each in apart if not each.startswith("lineage=")] or apart
        rows = [_measured_row(entry) for entry in members]
        common = [name for name in rows[0].figures if all(name in row.figures for row in rows)]
        values = {name: [row.figures[name].value for row in rows] for name in common}
        yield replace(
            rows[0],
            name=" ".join(apart) or settings["method.name"],
            figures={
                name: Estimate(mean(each), deviation=stdev(each)) for name, each in values.items()
            },
            entries=members,
            seeds=len(members),
        )


def _difference_rows(group: Sequence[Entry]) -> Iterator[Row]:
    pairs = itertools.combinations(group, 2)
    for old, new in (
        pairs if len(group) <= ALL_PAIRS_UP_TO else itertools.islice(pairs, len(group) - 1)
    ):
        # An evaluation is of the first N images, so the shorter one's are common to both.
        count, before = min(old.results.images, new.results.images), old.scores()
        yield Row(
            f"{new.label} − {old.label}",
            " − ".join(dict.fromkeys([new.results.suite, old.results.suite])),
            count,
            None,
            {
                name: paired_difference(scores[:count], before[name][:count])
                for name, scores in new.scores().items()
                if name in before
            },
            [new, old],
        )
