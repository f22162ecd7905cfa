"""A report's tables, before they take any format."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from pipeline.config.documents import flatten
from pipeline.config.values import format_radius
from pipeline.reporting import paper
from pipeline.reporting.entries import Entry
from pipeline.reporting.intervals import Estimate, mean_score, paired_difference, share

HEADINGS = {
    "clean": "Clean",
    "union": "Worst-case",
    "average": "Average",
    "l1": "ℓ1",
    "l2": "ℓ2",
    "linf": "ℓ∞",
    "ppgd": "PPGD",
}
# With more evaluations than this, each is compared with the first only.
ALL_PAIRS_UP_TO = 5


@dataclass(frozen=True)
class Row:
    label: str
    suite: str
    images: int | None
    steps: float | None
    figures: Mapping[str, Estimate]
    suspect: bool = False
    from_paper: bool = False


@dataclass(frozen=True)
class Table:
    kind: str  # accuracy, seeds or difference
    setting: str
    note: str
    rows: Sequence[Row]

    @property
    def columns(self) -> list[str]:
        return [name for name in HEADINGS if any(name in row.figures for row in self.rows)]


def build_tables(entries: Sequence[Entry]) -> list[Table]:
    """Figures share a table only if they share their data, their radii and any PPGD settings."""
    tables = []
    for group in comparable_groups(entries):
        example = max(group, key=lambda entry: bool(entry.results.ppgd))
        setting, published = describe_setting(example), list(_paper_rows(group))
        note = "Accuracy in per cent, with 95% intervals."
        if published:
            note += " The paper's rows are its authors' figures (Sriramanan, Gor and Feizi, 2022)."
        if any("ppgd" in row.figures for row in published):
            note += " Their PPGD is at 0.5 by AlexNet."
        tables += [
            Table("accuracy", setting, note, [*map(_measured_row, group), *published]),
            Table(
                "seeds", setting, "Mean ± standard deviation over seeds.", list(_seed_rows(group))
            ),
            Table(
                "difference",
                setting,
                "Differences in points on the same images, with paired 95% intervals.",
                list(_difference_rows(group)),
            ),
        ]
    return [table for table in tables if table.rows]


def comparable_groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    groups, first_ppgd = defaultdict(list), dict[object, str | None]()
    settings = [(entry.results.data.fingerprint, *entry.results.radii.items()) for entry in entries]
    perceptual = [
        entry.results.ppgd.identity() if entry.results.ppgd else None for entry in entries
    ]
    for setting, ppgd in zip(settings, perceptual, strict=True):
        first_ppgd[setting] = first_ppgd.get(setting) or ppgd
    for entry, setting, ppgd in zip(entries, settings, perceptual, strict=True):
        groups[setting, ppgd or first_ppgd[setting]].append(entry)
    return list(groups.values())


def describe_setting(entry: Entry) -> str:
    radii = (
        f"{HEADINGS[norm]} {format_radius(radius)}" for norm, radius in entry.results.radii.items()
    )
    text, ppgd = f"{entry.results.data.name} at {', '.join(radii)}", entry.results.ppgd
    return f"{text}; PPGD {ppgd.bound:g} by {ppgd.network}, outside the union" if ppgd else text


def _measured_row(entry: Entry) -> Row:
    results, recipe = entry.results, entry.results.model.recipe
    figures = {
        name: (mean_score if name == "average" and len(results.radii) > 1 else share)(scores)
        for name, scores in entry.scores().items()
    }
    steps = round(recipe.method.cost.attack_steps, 2) if recipe else None
    return Row(entry.label, results.suite, results.images, steps, figures, bool(results.warnings))


def _paper_rows(group: Sequence[Entry]) -> Iterator[Row]:
    for table in paper.TABLES:
        if any(table.covers(entry.results) for entry in group):
            for name, (steps, *values) in table.rows.items():
                figures = {
                    key: Estimate(value / 100)
                    for key, value in zip(paper.FIGURES, values, strict=False)
                }
                label = f"{name} (paper, Table {table.number})"
                yield Row(label, "AutoAttack", None, steps, figures, from_paper=True)


def _seed_rows(group: Sequence[Entry]) -> Iterator[Row]:
    """One row for each set of runs that differ in their seed alone, named by what sets it apart."""
    families: dict[str, dict[int, Entry]] = defaultdict(dict)
    for entry in group:
        results = entry.results
        if recipe := results.model.recipe:
            settings = flatten(recipe.identity()) | {"seed": None, "weights": results.model.weights}
            key = json.dumps(settings | {"suite": results.suite, "images": results.images})
            families[key][recipe.seed] = entry
    repeated = [
        (json.loads(key), list(seeds.values())) for key, seeds in families.items() if len(seeds) > 1
    ]
    for settings, members in repeated:
        apart = [
            f"{key}={value}"
            for key, value in settings.items()
            if key not in ("suite", "images")
            and any(other.get(key) != value for other, _ in repeated)
        ]
        rows = [_measured_row(entry) for entry in members]
        shared = [name for name in HEADINGS if all(name in row.figures for row in rows)]
        values = {name: [row.figures[name].value for row in rows] for name in shared}
        yield Row(
            f"{' '.join(apart) or settings['method.name']} ({len(rows)} seeds)",
            rows[0].suite,
            rows[0].images,
            rows[0].steps,
            {name: Estimate(mean(each), deviation=stdev(each)) for name, each in values.items()},
            any(row.suspect for row in rows),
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
            bool(old.results.warnings or new.results.warnings),
        )
