"""The evaluation folder: its plan, a file for each finished chunk, and the merged results."""

import csv
import hashlib
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from pipeline.artifacts.files import Record, claim_folder, locked, replacing
from pipeline.config.documents import differences
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError

PLAN_FILE = "plan.json"
RESULTS_FILE = "results.json"

Arrays = dict[str, np.ndarray]


class ModelInfo(BaseModel):
    name: str
    source: str
    weights_sha256: str
    definition_sha256: str | None = None  # of the code that builds an outside model
    # For a model trained here:
    weights: str | None = None
    step: int | None = None
    total_steps: int | None = None
    recipe: Recipe | None = None
    collapse: str | None = None
    classes: list[str] | None = Field(default=None, exclude=True)


class DataInfo(BaseModel):
    name: str
    source: str
    fingerprint: str
    classes: list[str]


class Base(BaseModel):
    """The finished evaluation that a deeper one starts from."""

    source: str
    digest: str
    suite: str


class Perceptual(BaseModel, frozen=True):
    """PPGD's settings."""

    network: str  # as users know it
    source: str
    weights_sha256: str | None  # None where the model measures with its own features
    bound: float
    steps: int

    def identity(self) -> str:
        return f"bound {self.bound:g} by {(self.weights_sha256 or 'self')[:16]}"


class Plan(Record):
    model: ModelInfo
    data: DataInfo
    images: int
    radii: dict[str, float]
    suite: str
    seed: int
    chunk_size: int
    batch_size: int
    curve_images: int
    save_adversarials: bool = False
    deepens: Base | None = None
    ppgd: Perceptual | None = None
    first_logits: list[float]  # to notice a model that changed where no hash sees it

    @property
    def chunks(self) -> int:
        return math.ceil(self.images / self.chunk_size)

    @property
    def attacks(self) -> list[str]:
        """The columns of verdicts. Only those in `radii` count for the union."""
        return [*self.radii, *(["ppgd"] if self.ppgd else [])]

    @property
    def suite_name(self) -> str:
        return f"{self.deepens.suite}+{self.suite}" if self.deepens else self.suite

    def span(self, chunk: int) -> range:
        return range(self.images)[chunk * self.chunk_size : (chunk + 1) * self.chunk_size]

    def identity(self) -> dict[str, Any]:
        """All that decides the verdicts. Names and paths may change."""
        settings = self.model_dump(exclude={"model", "data", "deepens", "ppgd", "first_logits"})
        settings |= {"ppgd": self.ppgd.identity()} if self.ppgd else {}
        return settings | {
            "weights": self.model.weights_sha256[:16],
            "model definition": (self.model.definition_sha256 or "built in")[:16],
            "data": self.data.fingerprint[:16],
            "deepened evaluation": self.deepens and self.deepens.digest,
        }

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()[:16]

    def same_model(self, other: "Plan") -> bool:
        hashes = [
            (plan.model.weights_sha256, plan.model.definition_sha256) for plan in (self, other)
        ]
        ours, theirs = np.array(self.first_logits), np.array(other.first_logits)
        return (
            hashes[0] == hashes[1]
            and ours.shape == theirs.shape
            and np.abs(ours - theirs).max() <= 1e-3 * np.abs(ours).max()
        )


class Passes(BaseModel):
    forward: int = 0
    backward: int = 0

    def __add__(self, other: "Passes") -> "Passes":
        return Passes(forward=self.forward + other.forward, backward=self.backward + other.backward)


class ChunkHeader(Record):
    plan: str
    index: int
    passes: Passes
    versions: dict[str, str]
    warnings: list[str]


@dataclass(frozen=True)
class Chunk:
    """Arrays: `label`, `clean`, and for each norm `right/`, `curve/`, `adversarial/`, `sample/`."""

    header: ChunkHeader
    arrays: Arrays


class Curve(BaseModel):
    images: int
    multiples: list[float]  # of each threat's radius
    accuracy: dict[str, list[float]]


class PerceptualResult(Perceptual, frozen=True):
    accuracy: float


class Results(Record):
    images: int
    clean: float
    robust: dict[str, float]
    union: float
    average: float
    suite: str
    passes: Passes
    warnings: list[str]
    radii: dict[str, float]
    seed: int
    chunk_size: int
    model: ModelInfo
    data: DataInfo
    versions: dict[str, str]
    curve: Curve | None
    ppgd: PerceptualResult | None = None


@dataclass(frozen=True)
class EvaluationFolder:
    path: Path

    @property
    def chunks(self) -> Path:
        return self.path / "chunks"

    @property
    def results_file(self) -> Path:
        return self.path / RESULTS_FILE

    @property
    def verdicts_file(self) -> Path:
        return self.path / "per_image.csv"

    @property
    def samples_file(self) -> Path:
        return self.path / "samples.npz"

    @property
    def weights_file(self) -> Path:
        """A copy of the weights of a run that is still training, until the evaluation is done."""
        return self.path / "weights.safetensors"

    def chunk_file(self, index: int) -> Path:
        return self.chunks / f"{index:05d}.npz"

    def plan(self) -> Plan:
        if not (self.path / PLAN_FILE).is_file():
            raise InputError(
                f"{self.path} is not an evaluation: it has no {PLAN_FILE}. "
                "Name the --out folder of `evaluate`."
            )
        return Plan.read(self.path / PLAN_FILE)

    def check_accepts(self, plan: Plan) -> None:
        if not (self.path / PLAN_FILE).exists():
            return
        saved = self.plan()
        changes = differences(saved.identity(), plan.identity())
        if changes or not saved.same_model(plan):
            reason = "; ".join(changes) or "the model gives other logits"
            raise InputError(
                f"{self.path} holds another evaluation: {reason}. "
                "Continue it with its own settings, or use another --out."
            )

    def adopt(self, plan: Plan, on_start: Callable[[], None] = lambda: None) -> None:
        """Start the plan here, or join it."""
        claim_folder(self.path, PLAN_FILE, "an evaluation")
        with locked(self.path, patience=600):
            self.check_accepts(plan)
            if not (self.path / PLAN_FILE).exists():
                plan.write(self.path / PLAN_FILE)
                on_start()
            self.chunks.mkdir(exist_ok=True)

    def missing(self, indices: Iterable[int]) -> list[int]:
        present = {path.name for path in self.chunks.glob("*.npz")}
        return [index for index in indices if self.chunk_file(index).name not in present]

    def write_chunk(self, chunk: Chunk) -> None:
        header = {"header": np.array(chunk.header.model_dump_json())}
        write_arrays(self.chunk_file(chunk.header.index), chunk.arrays | header)

    def read_chunk(self, plan: Plan, index: int, *, adversarials: bool = False) -> Chunk:
        path, redo = self.chunk_file(index), "Delete it and run `evaluate` again."
        try:
            with np.load(path) as file:
                names = [name for name in file if adversarials or "adversarial/" not in name]
                arrays = {name: file[name] for name in names}
            header = ChunkHeader.parse(arrays.pop("header").item(), path)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise InputError(f"{path} is damaged. {redo}") from None
        if (header.plan, header.index) != (plan.digest(), index):
            raise InputError(
                f"{path} is not chunk {index} of this evaluation: it comes from other weights, "
                f"data, radii or settings. {redo}"
            )
        return Chunk(header, arrays)

    def results(self) -> Results:
        if not self.results_file.is_file():
            self.plan()
            raise InputError(
                f"The evaluation in {self.path} is not finished. "
                f"`ncat-pipeline aggregate {self.path}` says what is missing."
            )
        return Results.read(self.results_file)

    def write_verdicts(self, verdicts: Mapping[str, np.ndarray]) -> None:
        with replacing(self.verdicts_file) as temporary, temporary.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(verdicts)
            writer.writerows(np.column_stack(list(verdicts.values())).astype(int).tolist())

    def verdicts(self) -> Arrays:
        """`per_image.csv` by column."""
        try:
            with self.verdicts_file.open(encoding="utf-8-sig", newline="") as file:
                names, *rows = filter(None, csv.reader(file))
            return dict(zip(names, np.array(rows, dtype=int).T, strict=True))
        except (OSError, ValueError):
            raise InputError(
                f"{self.verdicts_file} is missing or damaged. "
                f"`ncat-pipeline aggregate {self.path}` writes it again."
            ) from None


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as temporary:
        np.savez(temporary, **arrays)
