"""A folder for the Hugging Face Hub: the weights, the recipe, and a card with the figures."""

import hashlib
import json
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline.artifacts.files import claim_folder, file_digest, write_text
from pipeline.config.components import short_name
from pipeline.config.names import is_factory
from pipeline.errors import InputError
from pipeline.models.classifier import Classifier
from pipeline.models.weights import HUB_WEIGHTS, WeightsHeader, save_weights
from pipeline.reporting.cells import warnings_of
from pipeline.reporting.entries import Entry
from pipeline.reporting.formats import as_markdown, markdown_text
from pipeline.reporting.tables import build_tables, describe_threat

CARD = "README.md"
_NOTE = "Accuracy on test images in per cent, with 95% intervals."
_MARKER = ".ncat-export"  # holds the hash of the card as it was written, to notice the user's edits


def write_hub_folder(
    out: Path, model: Classifier, header: WeightsHeader, entries: Sequence[Entry]
) -> None:
    """The entries are evaluations of exactly these weights."""
    card = _card(out.resolve().name, header, entries)
    claim_folder(out, _MARKER, "an export")
    if (out / CARD).exists() and file_digest(out / CARD) not in (out / _MARKER).read_text().split():
        raise InputError(
            f"{out / CARD} has been edited, and exporting would replace it. Move it away first, "
            "or use another --out."
        )
    # The old card goes first, so that a failure cannot leave its figures beside the new weights.
    (out / CARD).unlink(missing_ok=True)
    write_text(out / _MARKER, hashlib.sha256(card.encode()).hexdigest())
    save_weights(out / HUB_WEIGHTS, model, header)
    write_text(out / "config.yaml", header.recipe.to_yaml())
    description = {
        "architecture": short_name(header.blueprint.model.name),
        "image_shape": header.blueprint.image_shape,
        "id2label": dict(enumerate(header.classes or [])),
    }
    write_text(out / "config.json", json.dumps(description, indent=2) + "\n")
    write_text(out / CARD, card)


def _card(name: str, header: WeightsHeader, entries: Sequence[Entry]) -> str:
    metadata: dict[str, Any] = {
        "library_name": "ncat-pipeline",
        "pipeline_tag": "image-classification",
        "tags": ["adversarial-robustness", "pytorch"],
    }
    # The Hub shows these figures with no room for a warning, so doubtful ones stay out.
    if results := [_hub_result(entry) for entry in entries if not entry.marks]:
        metadata["model-index"] = [{"name": name, "results": results}]
    tables = [
        replace(table, rows=[row for row in table.rows if row.entries], note=_NOTE)
        for table in build_tables(entries)
        if table.kind == "accuracy"
    ]
    templates = Environment(
        loader=PackageLoader("pipeline.reporting", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": markdown_text, "short": short_name}
    return templates.get_template("card.md.jinja").render(
        metadata=yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True),
        name=name,
        header=header,
        needs_code=is_factory(header.blueprint.model.name),
        figures=as_markdown(tables, warnings_of(entries)) if tables else "",
        recipe=textwrap.indent(header.recipe.to_yaml(), "    "),
    )


def _hub_result(entry: Entry) -> dict[str, Any]:
    results = entry.results
    figures = {"Clean accuracy": results.clean, "Union accuracy": results.union}
    for threat in results.threats.values():
        figures[f"Accuracy under {describe_threat(threat)}"] = threat.accuracy
    method = f"{results.suite} suite, {results.images} images"
    return {
        "task": {"type": "image-classification"},
        "dataset": {"type": results.data.name, "name": results.data.name, "split": "test"},
        "metrics": [
            {"type": "accuracy", "name": f"{name} ({method})", "value": round(100 * figure, 2)}
            for name, figure in figures.items()
        ],
    }
