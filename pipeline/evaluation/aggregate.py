"""From chunks to results. Nothing here needs torch."""

import itertools
import zipfile
from collections.abc import Sequence

import numpy as np
from numpy.lib import format as npy

from pipeline.artifacts.evaluations import (
    Arrays,
    Chunk,
    Curve,
    EvaluationFolder,
    Passes,
    PerceptualResult,
    Plan,
    Results,
    write_arrays,
)
from pipeline.artifacts.files import locked, remove_partial_files, replacing
from pipeline.config.values import spans
from pipeline.errors import InputError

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
    results, verdicts = summarise(plan, chunks)
    with locked(folder.path, patience=600):
        remove_partial_files(folder.path)
        folder.write_verdicts(verdicts)
        samples = {
            name.removeprefix("sample/"): array
            for name, array in chunks[0].arrays.items()
            if name.startswith("sample/")
        }
        write_arrays(folder.samples_file, samples)
        for norm in plan.attacks if plan.save_adversarials else ():
            _merge_adversarials(folder, plan, norm, verdicts["index"][~verdicts[norm]])
        results.write(folder.results_file)
        folder.weights_file.unlink(missing_ok=True)
    return results


def summarise(plan: Plan, chunks: Sequence[Chunk]) -> tuple[Results, Arrays]:
    """The results, and the columns of `per_image.csv`."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([chunk.arrays[name] for chunk in chunks])

    right = {norm: joined(f"right/{norm}") for norm in plan.radii}
    verdicts = {"index": np.arange(plan.images), "label": joined("label"), "clean": joined("clean")}
    headers, stacked = [chunk.header for chunk in chunks], np.stack(list(right.values()))
    warnings = sorted({warning for header in headers for warning in header.warnings})
    model, curve = plan.model, None
    if model.weights in ("last", "raw") and model.step != model.total_steps:
        warnings.append(
            f"These weights are from step {model.step} of {model.total_steps} of training."
        )
    if model.collapse:
        warnings.append(model.collapse)
    perceptual = None
    if plan.ppgd:
        perceptual = PerceptualResult(**dict(plan.ppgd), accuracy=joined("right/ppgd").mean())
    if plan.curve_images:
        accuracy = {norm: joined(f"curve/{norm}").mean(0).tolist() for norm in plan.radii}
        curve = Curve(images=plan.curve_images, multiples=list(CURVE_MULTIPLES), accuracy=accuracy)
    results = Results(
        images=plan.images,
        clean=verdicts["clean"].mean(),
        robust={norm: column.mean() for norm, column in right.items()},
        union=np.all(stacked, axis=0).mean(),
        average=stacked.mean(),
        suite=plan.suite_name,
        passes=sum((header.passes for header in headers), Passes()),
        warnings=warnings,
        radii=plan.radii,
        seed=plan.seed,
        chunk_size=plan.chunk_size,
        model=model,
        data=plan.data,
        versions={
            name: ", ".join(sorted({header.versions[name] for header in headers}))
            for name in headers[0].versions
        },
        curve=curve,
        ppgd=perceptual,
    )
    return results, verdicts | {name: joined(f"right/{name}") for name in plan.attacks}


def _merge_adversarials(folder: EvaluationFolder, plan: Plan, norm: str, index: np.ndarray) -> None:
    """An ordinary `.npz`, written a chunk at a time so that memory stays flat."""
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
