"""Merging an evaluation's chunks into its results. This module needs no torch."""

import itertools
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pipeline.artifacts.evaluations import (
    Arrays,
    AutoAttackResult,
    Chunk,
    Curve,
    EvaluationFolder,
    GradientCheck,
    Passes,
    Plan,
    Results,
    ThreatResult,
    write_arrays,
    write_columns,
)
from pipeline.artifacts.files import remove_partial_files, replacing
from pipeline.artifacts.locks import locked
from pipeline.config.values import spans
from pipeline.errors import InputError
from pipeline.evaluation.doubts import (
    chance_doubts,
    order_doubts,
    prediction_doubts,
    training_doubts,
)

CURVE_MULTIPLES = (0.5, 1.0, 1.5, 2.0)


def aggregate(folder: EvaluationFolder) -> Results:
    """Merge the chunks. `results.json` is written last, so it stands for a whole evaluation."""
    plan = folder.plan()
    if missing := folder.missing(range(plan.chunks)):
        raise InputError(
            f"{folder.path} lacks {len(missing)} of its {plan.chunks} chunks: {spans(missing)}. "
            "Run `evaluate` again with the same settings; it does only these."
        )
    chunks = [folder.read_chunk(plan, index) for index in range(plan.chunks)]
    # Release 0.1.0 made no such check. Repeating `evaluate` in its folder makes one.
    checked = folder.gradients_file.exists()
    gradients = GradientCheck.read(folder.gradients_file) if checked else None
    results, verdicts = summarise(plan, chunks, gradients)
    with locked(folder.path, patience=600):
        remove_partial_files(folder.path)
        write_columns(folder.verdicts_file, verdicts)
        if radii := breaking_radii(plan, verdicts):
            write_columns(folder.breaking_radii_file, {"index": verdicts["index"]} | radii)
        samples = {
            name.removeprefix("sample/"): array
            for name, array in chunks[0].arrays.items()
            if name.startswith("sample/")
        }
        write_arrays(folder.samples_file, samples)
        for norm in plan.threats if plan.save_adversarials else ():
            _merge_adversarials(folder, plan, norm, verdicts["index"][~verdicts[norm]])
        results.write(folder.results_file)
        folder.weights_file.unlink(missing_ok=True)
    return results


def summarise(
    plan: Plan, chunks: Sequence[Chunk], gradients: GradientCheck | None
) -> tuple[Results, Arrays]:
    """The results, and the columns of `per_image.csv`."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([chunk.arrays[name] for chunk in chunks])

    def is_kept(name: str) -> bool:
        return all(name in chunk.arrays for chunk in chunks)

    labels, clean = joined("label"), joined("clean")
    right = {name: joined(f"right/{name}") for name in plan.threats}
    headers, classes = [chunk.header for chunk in chunks], plan.data.classes
    warnings = [
        *sorted(warning for header in headers for warning in header.warnings),
        *(gradients.warnings if gradients else []),
        *plan.warnings,
        *training_doubts(plan.model),
        *order_doubts(labels, plan.data.test_images, len(classes)),
        *chance_doubts(clean.mean(), plan.images, len(classes)),
        *(
            prediction_doubts(labels, joined("prediction"), classes)
            if is_kept("prediction")
            else []
        ),
    ]
    on_curve = [name for name in plan.radii if plan.curve_images and is_kept(f"curve/{name}")]
    curves = {name: joined(f"curve/{name}").mean(0).tolist() for name in on_curve}
    curve = Curve(images=plan.curve_images, multiples=list(CURVE_MULTIPLES), accuracy=curves)
    alone, autoattack = {}, None
    if all(is_kept(f"autoattack/{name}") for name in plan.radii):
        names = [name for name in plan.threats if is_kept(f"autoattack/{name}")]
        alone = {f"autoattack:{name}": joined(f"autoattack/{name}") for name in names}
        in_union = {name: alone[f"autoattack:{name}"] for name in plan.radii}
        autoattack = AutoAttackResult(**_figures(in_union))
    results = Results(
        images=plan.images,
        clean=clean.mean(),
        **_figures({name: right[name] for name in plan.radii}),
        suite=plan.suite_name,
        passes=sum((header.passes for header in headers), Passes()),
        warnings=list(dict.fromkeys(warnings)),
        radii=plan.radii,
        seed=plan.seed,
        chunk_size=plan.chunk_size,
        model=plan.model,
        data=plan.data,
        versions={
            name: ", ".join(sorted({header.versions[name] for header in headers}))
            for name in headers[0].versions
        },
        curve=curve if curves else None,
        threats={
            name: ThreatResult(**dict(threat), accuracy=right[name].mean())
            for name, threat in plan.threats.items()
        },
        autoattack=autoattack,
        random=plan.random,
        gradient_errors=gradients.errors if gradients else {},
    )
    verdicts = {"index": np.arange(plan.images), "label": labels, "clean": clean} | right
    return results, verdicts if plan.suite_name == "standard" else verdicts | alone


def breaking_radii(plan: Plan, verdicts: Arrays) -> Arrays:
    """For each threat with several radii, the smallest of them at which each image was broken.

    It is 0 for an image that is wrong when clean, and infinite for one that was never broken.
    """
    radii = {}
    for name in plan.threats:
        if len(columns := plan.by_radius(name)) > 1:
            each = [np.where(verdicts[key], np.inf, plan.threats[key].radius) for key in columns]
            radii[name] = np.where(verdicts["clean"], np.min(each, axis=0), 0)
    return radii


def _figures(right: Arrays) -> dict[str, Any]:
    stacked = np.stack(list(right.values()))
    robust = {name: column.mean() for name, column in right.items()}
    return {"robust": robust, "union": stacked.all(0).mean(), "average": stacked.mean()}


def _merge_adversarials(folder: EvaluationFolder, plan: Plan, norm: str, index: np.ndarray) -> None:
    """Write an ordinary `.npz`, a chunk at a time so that memory stays flat."""
    parts = (
        folder.read_chunk(plan, number, adversarials=True).arrays[f"adversarial/{norm}"]
        for number in range(plan.chunks)
    )
    first = next(parts)
    header = npy.header_data_from_array_1_0(first) | {"shape": (len(index), *first.shape[1:])}
    path = folder.path / f"adversarial-{norm}.npz"
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        with archive.open("index.npy", "w") as member:
            npy.write_array(member, index)
        with archive.open("images.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, header)
            for part in itertools.chain([first], parts):
                member.write(part.tobytes())
