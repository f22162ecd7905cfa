"""A report's plots. Each is one panel, so that a paper or a narrow screen can take it alone."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.metrics import Line
from pipeline.config.values import format_radius
from pipeline.methods import stored_cost
from pipeline.reporting.drawing import Plot, accuracy_axes, finish, line_styles, new_axes
from pipeline.reporting.entries import Entry, marked
from pipeline.reporting.paper import SUMMARIES

_MOST_POINTS = 500
_MOST_CLASSES = 15

Runs = Mapping[str, Sequence[Line]]


def training_curves(runs: Runs) -> Iterator[Plot]:
    yield from _by_epoch(new_axes("Training loss", "epoch"), "training-loss", runs, "loss", float)
    for name in ("clean", "union"):
        axes = accuracy_axes(f"Validation, {SUMMARIES[name].lower()}", "epoch")
        yield from _by_epoch(axes, f"validation-{name}", runs, "validation", itemgetter(name))


def guard_curves(runs: Runs) -> Iterator[Plot]:
    """The paper's Figure 1, in each run's weakest threat."""

    def weakest(name: str) -> Callable[[Any], float]:
        return lambda guard: min(guard.values(), key=itemgetter("multi_step"))[name]

    for name, axes in (
        ("one_step", accuracy_axes("After one attack step", "epoch")),
        ("multi_step", accuracy_axes("After ten attack steps", "epoch")),
        ("loss", new_axes("Cross-entropy after ten steps", "epoch")),
    ):
        yield from _by_epoch(axes, f"guard-{name.replace('_', '-')}", runs, "guard", weakest(name))


def cost(entries: Sequence[Entry], suffix: str) -> Iterator[Plot]:
    """Union accuracy against the passes of training, for entries that are comparable."""
    models = {entry.results.model.source: entry.results.model for entry in entries}

    def passes(model: ModelInfo | None) -> float:
        if not (
            model
            and model.recipe
            and (each := stored_cost(model.recipe.method))
            and model.total_steps
        ):
            return 0
        steps = (model.step or 0) if model.unfinished else model.total_steps
        own = steps * model.recipe.train.batch_size * each.passes
        source = model.recipe.model.weights
        return own + (passes(models.get(source)) if source and source != model.source else 0)

    def scatter(name: str, xlabel: str, points: list[tuple[float, Entry]]) -> Iterator[Plot]:
        if len(points) < 2:
            return
        axes = new_axes("Worst-case accuracy", xlabel, "accuracy")
        for style, (place, entry) in zip(line_styles(), points, strict=False):
            axes.plot(place, entry.results.union, linestyle="none", **style)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if name == "cost":
            axes.update_datalim([(0, points[0][1].results.union)])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        yield finish(axes, f"union-by-{name}{suffix}", [entry.marked_label for _, entry in points])

    costs = [(passes(entry.results.model) / 1e6, entry) for entry in entries]
    yield from scatter(
        "cost", "millions of passes in training", [each for each in costs if each[0]]
    )
    yield from scatter(
        "clean", "clean accuracy", [(entry.results.clean, entry) for entry in entries]
    )


def accuracy_against_radius(entries: Sequence[Entry], suffix: str) -> Iterator[Plot]:
    """A plot for each threat that has a curve, for entries that are comparable."""
    threats = {name: each for entry in entries for name, each in entry.results.threats.items()}
    for name, threat in threats.items():
        in_levels = "/255" in format_radius(threat.radius)
        axes, labels = accuracy_axes(threat.label, "radius × 255" if in_levels else "radius"), []
        for style, entry in zip(line_styles(), entries, strict=False):
            points, linestyle = _by_radius(entry, name)
            if points:
                radii, scores = np.transpose(points)
                radii *= 255 if in_levels else 1
                axes.plot(radii, scores, linestyle=linestyle, clip_on=False, markersize=3, **style)
                labels.append(entry.marked_label)
        if labels:
            yield finish(axes, f"radius-{name}{suffix}", labels)


def _by_radius(entry: Entry, name: str) -> tuple[list[tuple[float, float]], str]:
    """The points of a curve, and its line: solid if the full attack measured each, else dashed."""
    results, curve = entry.results, entry.results.curve
    if smaller := [each for each in results.threats.values() if each.smaller_than == name]:
        points = [(each.radius, each.accuracy) for each in (*smaller, results.threats[name])]
        return [(0, results.clean), *sorted(points)], "solid"
    if not (curve and name in curve.accuracy):
        return [], "none"
    radii = [results.radii[name] * multiple for multiple in curve.multiples]
    clean = entry.verdicts["clean"][: curve.images].mean()
    return [(0, clean), *zip(radii, curve.accuracy[name], strict=True)], "dashed"


def threats_breakdown(entry: Entry, suffix: str) -> Plot:
    axes = new_axes(marked("Which threats break which images", _short_marks(entry)), "images")
    verdicts, names = entry.verdicts, list(entry.results.radii)
    labels = [entry.results.threats[name].label for name in names]
    rows = np.column_stack([verdicts[name] for name in names])[verdicts["clean"] == 1]
    patterns = Counter(map(tuple, rows.tolist()))
    counts = {"wrong when clean": int((verdicts["clean"] == 0).sum())}
    for pattern in sorted(itertools.product((0, 1), repeat=len(names)), key=sum):
        breakers = [label for label, right in zip(labels, pattern, strict=True) if not right]
        only = " only" if len(breakers) < len(names) else ""
        counts[", ".join(breakers) + only if breakers else "survive all"] = patterns[pattern]
    colours = ["#9a9a9a", *["C1"] * (len(counts) - 2), "C0"]
    axes.bar_label(axes.barh(list(counts), list(counts.values()), color=colours), padding=2)
    axes.invert_yaxis()
    return finish(axes, f"threats{suffix}")


def accuracy_by_class(entry: Entry, suffix: str) -> Plot:
    labels, sizes = np.unique(entry.verdicts["label"], return_counts=True)
    accuracy = {
        name: np.bincount(entry.verdicts["label"], entry.scores()[name])[labels] / sizes
        for name in ("clean", "union")
    }
    shown = np.sort(np.argsort(accuracy["union"], kind="stable")[:_MOST_CLASSES])
    title = f"The {len(shown)} weakest classes" if len(shown) < len(labels) else "Accuracy by class"
    axes = accuracy_axes(marked(title, _short_marks(entry)))
    for name, colour in (("clean", "#c4c4c4"), ("union", "C0")):
        axes.bar(range(len(shown)), accuracy[name][shown], color=colour, label=SUMMARIES[name])
    names = [entry.results.data.classes[label][:20] for label in labels[shown]]
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    return finish(axes, f"classes{suffix}")


def _short_marks(entry: Entry) -> tuple[str, ...]:
    """Only the gravest, as a title has little room."""
    return tuple(mark.partition(" at ")[0] for mark in entry.marks[:1])


def _by_epoch(
    axes: Axes, name: str, runs: Runs, key: str, value: Callable[[Any], float]
) -> Iterator[Plot]:
    """The plot of each run's metrics under this key, unless no run has any."""
    labels = []
    for style, (label, metrics) in zip(line_styles(), runs.items(), strict=False):
        lines = [line for line in metrics if line.get(key) not in (None, {})]
        if lines := lines[:: 1 + len(lines) // _MOST_POINTS]:
            epochs, values = [line["epoch"] for line in lines], [value(line[key]) for line in lines]
            # Unclipped, a point at 0% or 100% shows whole.
            axes.plot(
                epochs, values, clip_on=False, markersize=3, markevery=1 + len(lines) // 20, **style
            )
            labels.append(label)
    if labels:
        axes.set_xlim(left=0)
        yield finish(axes, name, labels)
