"""The page's plots, each as an address that holds the picture itself."""

import base64
import io
import itertools
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import PercentFormatter

from pipeline.artifacts.evaluations import ModelInfo
from pipeline.artifacts.metrics import Line
from pipeline.reporting.entries import Entry
from pipeline.reporting.tables import HEADINGS

STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ncat",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
_MOST_POINTS = 500
_MOST_CLASSES = 20


def training_curves(runs: Mapping[str, Sequence[Line]]) -> str:
    figure, (loss, clean, union) = _panels(3)
    for colour, lines in zip(_colours(), runs.values(), strict=False):
        steps = [line for line in lines if line.get("loss") is not None]
        steps = steps[:: 1 + len(steps) // _MOST_POINTS]
        checks = [line for line in lines if "validation" in line]
        loss.plot([line["epoch"] for line in steps], [line["loss"] for line in steps], color=colour)
        for axes, name in ((clean, "clean"), (union, "union")):
            scores = [line["validation"][name] for line in checks]
            _points(axes, [line["epoch"] for line in checks], scores, colour)
    loss.set(title="Training loss", xlabel="epoch")
    for axes, name in ((clean, "clean"), (union, "union")):
        axes.sharex(loss)
        _as_accuracy(axes, title=f"Validation, {HEADINGS[name].lower()}", xlabel="epoch")
    _legend(figure, loss, list(runs))
    return _svg(figure)


def guard_curves(runs: Mapping[str, Sequence[Line]]) -> str | None:
    """The paper's Figure 1."""
    readings = {name: [line for line in lines if line.get("guard")] for name, lines in runs.items()}
    if not any(readings.values()):
        return None
    figure, (one, many, loss) = _panels(3)
    for colour, lines in zip(_colours(), readings.values(), strict=False):
        epochs = [line["epoch"] for line in lines]
        worst = [min(line["guard"].values(), key=lambda each: each["multi_step"]) for line in lines]
        for axes, name in ((one, "one_step"), (many, "multi_step"), (loss, "loss")):
            _points(axes, epochs, [reading[name] for reading in worst], colour)
    _as_accuracy(one, title="Accuracy after one step", xlabel="epoch")
    _as_accuracy(many, title="Accuracy after ten steps", xlabel="epoch")
    loss.set(title="Cross-entropy after ten steps", xlabel="epoch")
    _legend(figure, one, list(runs))
    return _svg(figure)


def cost(entries: Sequence[Entry]) -> str | None:
    """Union accuracy against the passes of training, for entries that share their setting."""
    models = {entry.results.model.source: entry.results.model for entry in entries}

    def passes(model: ModelInfo | None) -> float:
        if not (model and model.recipe and model.total_steps):
            return 0
        method, source = model.recipe.method, model.recipe.model.weights
        own = model.total_steps * model.recipe.train.batch_size * method.cost.passes
        return own + (passes(models.get(source)) if source and source != model.source else 0)

    trained = [entry for entry in entries if passes(entry.results.model)]
    if len(trained) < 2:
        return None
    figure, (by_cost, by_clean) = _panels(2, height=3.6)
    markers = itertools.cycle("osD^vP<X>h*")
    for colour, marker, entry in zip(_colours(), markers, trained, strict=False):
        results = entry.results
        by_cost.plot(passes(results.model) / 1e6, results.union, marker, color=colour)
        by_clean.plot(results.clean, results.union, marker, color=colour)
    by_cost.set(ylabel="worst-case accuracy", xlabel="millions of passes in training")
    by_cost.update_datalim([(0, trained[0].results.union)])
    by_clean.set(xlabel="clean accuracy")
    by_clean.sharey(by_cost)
    for axis in (by_cost.yaxis, by_clean.xaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _legend(figure, by_cost, [entry.label for entry in trained])
    return _svg(figure)


def accuracy_against_radius(entries: Sequence[Entry]) -> str:
    """For entries that have a curve."""
    norms = list(dict.fromkeys(norm for entry in entries for norm in entry.results.radii))
    figure, panels = _panels(len(norms))
    for axes, norm in zip(panels, norms, strict=True):
        unit, unit_name = (255, " × 255") if norm == "linf" else (1, "")
        for colour, entry in zip(_colours(), entries, strict=False):
            curve, radii, scores = entry.results.curve, [], []
            if curve and norm in curve.accuracy:
                radii = [
                    unit * entry.results.radii[norm] * times for times in (0, *curve.multiples)
                ]
                scores = [entry.verdicts["clean"][: curve.images].mean(), *curve.accuracy[norm]]
            _points(axes, radii, scores, colour)
        _as_accuracy(axes, title=HEADINGS[norm], xlabel=f"radius{unit_name}")
    _legend(figure, panels[0], [entry.label for entry in entries])
    return _svg(figure)


def breakdown(entry: Entry) -> str:
    """Which threats break which images, and accuracy by class."""
    figure, (threats, classes) = _panels(2, height=3.4, width_ratios=(2, 3))
    verdicts, norms, scores = entry.verdicts, list(entry.results.radii), entry.scores()
    rows = np.column_stack([verdicts[norm] for norm in norms])[verdicts["clean"] == 1]
    patterns = Counter(map(tuple, rows.tolist()))
    counts = {"wrong when clean": int((verdicts["clean"] == 0).sum())}
    for pattern in sorted(itertools.product((0, 1), repeat=len(norms)), key=sum):
        breakers = [HEADINGS[norm] for norm, right in zip(norms, pattern, strict=True) if not right]
        only = " only" if len(breakers) < len(norms) else ""
        counts[" and ".join(breakers) + only if breakers else "survive all"] = patterns[pattern]
    colours = ["#9a9a9a", *["C1"] * (len(counts) - 2), "C0"]
    threats.bar_label(threats.barh(list(counts), list(counts.values()), color=colours), padding=2)
    threats.set(title="Which threats break which images", xlabel="images")
    threats.invert_yaxis()

    labels, sizes = np.unique(verdicts["label"], return_counts=True)
    shares = {
        name: np.bincount(verdicts["label"], scores[name])[labels] / sizes
        for name in ("clean", "union")
    }
    shown = np.sort(np.argsort(shares["union"], kind="stable")[:_MOST_CLASSES])
    for name, colour in (("clean", "#c4c4c4"), ("union", "C0")):
        classes.bar(range(len(shown)), shares[name][shown], color=colour, label=HEADINGS[name])
    names = [entry.results.data.classes[label][:20] for label in labels[shown]]
    classes.set_xticks(range(len(shown)), names, rotation=35, ha="right")
    weakest = f", the {len(shown)} weakest" if len(shown) < len(labels) else ""
    _as_accuracy(classes, title=f"Accuracy by class{weakest}")
    classes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return _svg(figure)


def picture(image: np.ndarray) -> str:
    """An image in [0, 1], channels first."""
    content = io.BytesIO()
    imsave(
        content, image.transpose(1, 2, 0).clip(0, 1), format="png", metadata={"Software": "ncat"}
    )
    return _address("image/png", content)


def _panels(
    count: int, height: float = 2.9, width_ratios: Sequence[int] | None = None
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10.5, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, width_ratios=width_ratios)[0])


def _colours() -> "itertools.cycle[str]":
    return itertools.cycle(f"C{number}" for number in range(10))


def _points(axes: Axes, places: Sequence[float], scores: Sequence[float], colour: str) -> None:
    # Unclipped, a point at 0% or 100% shows whole; but an empty line would break the layout.
    axes.plot(places, scores, ".-", color=colour, clip_on=not scores)


def _as_accuracy(axes: Axes, **labels: str) -> None:
    axes.set(ylim=(0, 1), **labels)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _legend(figure: Figure, axes: Axes, labels: Sequence[str]) -> None:
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // 3))
    # With a space in front, since matplotlib leaves out a label that starts with an underscore.
    figure.legend(
        axes.lines, [f" {label}" for label in labels], loc="outside lower center", ncols=3
    )


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return _address("image/svg+xml", content)


def _address(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
