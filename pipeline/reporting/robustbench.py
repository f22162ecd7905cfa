"""An evaluation as the `model_info` file that RobustBench's leaderboard asks for."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.artifacts.files import write_text
from pipeline.config.components import short_name
from pipeline.config.radii import plain_norm
from pipeline.config.values import format_radius
from pipeline.errors import InputError
from pipeline.reporting.entries import AUTOATTACK, Entry

# RobustBench's own terms for its threat models.
THREAT_MODELS = {"linf": "Linf", "l2": "L2"}


def write_model_info(out: Path, entries: Sequence[Entry], threat: str | None) -> str:
    """Write the file, and return the folder of RobustBench's repository that it belongs in.

    What the authors have filled in, such as the paper's title, is kept from an earlier file.
    """
    names = [plain_norm(threat)] if threat else list(THREAT_MODELS)
    if names[0] not in THREAT_MODELS:
        raise InputError(f"--threat {threat}: RobustBench has only {' and '.join(THREAT_MODELS)}.")
    entry, name = _choose(entries, names)
    results, recipe = entry.results, entry.results.model.recipe
    alone = (entry.autoattack_alone() or entry).results
    authors = {
        "link": None,
        "name": None,
        "authors": None,
        "additional_data": bool(recipe.data.extra) if recipe and not recipe.model.weights else None,
        "number_forward_passes": 1,
        "venue": None,
        "architecture": short_name(recipe.model.name) if recipe else results.model.name,
    }
    measured = {
        "dataset": results.data.name,
        "eps": format_radius(results.radii[name]),
        "clean_acc": f"{100 * results.clean:.2f}",
        "reported": f"{100 * results.robust[name]:.2f}",
        "autoattack_acc": f"{100 * alone.robust[name]:.2f}",
    }
    write_text(out, json.dumps(authors | _earlier(out) | measured, indent=2) + "\n")
    return f"model_info/{results.data.name}/{THREAT_MODELS[name]}"


def _choose(entries: Sequence[Entry], names: Sequence[str]) -> tuple[Entry, str]:
    reasons = {entry.folder.path: _objection(entry, names) for entry in entries}
    for name in names:
        fit = [
            each for each in entries if name in each.results.radii and not reasons[each.folder.path]
        ]
        if (
            len(
                {
                    (
                        each.results.model.weights_sha256,
                        each.results.data.fingerprint,
                        each.results.radii[name],
                    )
                    for each in fit
                }
            )
            > 1
        ):
            raise InputError(
                f"These evaluations differ in weights, data or radius, so name one in place of the "
                f"run: {', '.join(str(each.folder.path) for each in fit)}."
            )
        if fit:
            return min(fit, key=lambda entry: entry.results.robust[name]), name
    found = "".join(f" {path} {reason}." for path, reason in reasons.items())
    raise InputError(
        "RobustBench needs an evaluation of the whole test set by AutoAttack, which `evaluate` "
        f"runs by default, and there is none.{found}"
    )


def _objection(entry: Entry, names: Sequence[str]) -> str | None:
    results = entry.results
    if results.suite != AUTOATTACK and not entry.autoattack_alone():
        return f"is by the {results.suite} suite"
    if results.random:
        return "is of a random model"
    # Release 0.1.0 did not store the size, and CIFAR-10 is the one benchmark that it could read.
    if results.images != (whole := results.data.test_images or 10_000):
        return f"has {results.images:,} of the {whole:,} images"
    if not results.radii.keys() & names:
        return f"has no {' or '.join(names)} threat"
    if not results.trusted or results.model.unfinished:
        return (
            f"has a warning that this file could not show: {' '.join(results.warnings).rstrip('.')}"
        )
    return None


def _earlier(out: Path) -> dict[str, Any]:
    if not out.exists():
        return {}
    with suppress(ValueError):
        if isinstance(found := json.loads(out.read_bytes()), dict) and "autoattack_acc" in found:
            return found
    raise InputError(f"{out} exists, and is not a RobustBench file. Use another --out.")
