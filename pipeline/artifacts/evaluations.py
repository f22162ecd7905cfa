"""The evaluation folder: its plan, a file for each finished chunk, and the merged results."""

import csv
import hashlib
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, Field, computed_field, model_validator

from pipeline.artifacts.behaviour import Behaviour
from pipeline.artifacts.files import Record, claim_folder, replacing
from pipeline.artifacts.locks import locked
from pipeline.artifacts.seen import SeenImages
from pipeline.config.components import short_name
from pipeline.config.documents import differences
from pipeline.config.recipe import Recipe
from pipeline.errors import InputError

PLAN_FILE = "plan.json"
RESULTS_FILE = "results.json"

# Every warning that the attacks may have failed holds these words, in release 0.1.0 too.
INFLATED = "THE ROBUST ACCURACY MAY BE FAR TOO HIGH"

Arrays = dict[str, np.ndarray]


class ModelInfo(BaseModel):
    name: str
    source: str
    weights_sha256: str
    definition_sha256: str | None = None  # of a program's file
    # For an outside network, the options that it was named with:
    arguments: dict[str, str] = {}
    checkpoint: str | None = None
    normalize: str | None = None
    # For a model trained here:
    weights: str | None = None
    step: int | None = None
    total_steps: int | None = None
    unfinished: bool = False  # whether the run had further to go when these weights were taken
    recipe: Recipe | None = None
    collapse: str | None = None
    lineage: str | None = None  # a hash of its layers and training data, equal among seeds
    classes: list[str] | None = Field(default=None, exclude=True)
    seen: SeenImages | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _last_weights_show_the_stage(self) -> Self:
        self.unfinished |= self.weights in ("last", "raw") and self.step != self.total_steps
        return self


class DataInfo(BaseModel):
    name: str
    source: str
    fingerprint: str
    classes: list[str]
    test_images: int | None = None  # in the whole test set


class Base(BaseModel):
    """The finished evaluation that a deeper one starts from."""

    source: str
    digest: str
    suite: str


class ThreatInfo(BaseModel):
    """All that a report needs to know of a threat, so that it needs none of the threat's code."""

    source: str  # the name by which it is looked up
    label: str
    radius: float
    in_union: bool
    attack: str  # the suite that attacks it, which is not the plan's if that does not take it
    settings: dict[str, Any] = {}
    code_sha256: str | None = None  # of a user's threat
    # For a threat with several radii, each but the largest names the column of the largest here.
    smaller_than: str | None = None

    @property
    def detail(self) -> str:
        return f"by {self.settings['network']}" if "network" in self.settings else ""

    @property
    def identity(self) -> str:
        """Two figures under a threat of one name can be compared only if this is equal."""
        text = f"bound {self.radius:g}"
        if "network" in self.settings:
            text += f" by {(self.settings.get('weights_sha256') or 'self')[:16]}"
        return f"{text} with code {self.code_sha256}" if self.code_sha256 else text


class ThreatResult(ThreatInfo):
    accuracy: float


def _with_threats(record: Any) -> Any:
    """Give a plan or results of release 0.1.0 their `threats`, from `radii` and `ppgd`."""
    if not isinstance(record, dict) or "threats" in record:
        return record
    labels = {"linf": "ℓ∞", "l2": "ℓ2", "l1": "ℓ1"}
    suite = "+".join(filter(None, [(record.get("deepens") or {}).get("suite"), record["suite"]]))
    threats = {
        norm: {"source": norm, "label": labels[norm], "radius": radius, "in_union": True}
        | {"attack": suite, "accuracy": record.get("robust", {}).get(norm)}
        for norm, radius in record["radii"].items()
    }
    if ppgd := dict(record.get("ppgd") or {}):
        threats["ppgd"] = {"source": "ppgd", "label": "PPGD", "in_union": False, "attack": "ppgd"}
        threats["ppgd"] |= {"radius": ppgd.pop("bound"), "accuracy": ppgd.pop("accuracy", None)}
        threats["ppgd"]["settings"] = ppgd
    return record | {"threats": threats}


class Plan(Record):
    """The settings that all the chunks of an evaluation have in common."""

    newest_format: ClassVar[int] = 2

    format: int = 2
    model: ModelInfo
    data: DataInfo
    images: int
    threats: dict[str, ThreatInfo]  # by the name of each one's column
    suite: str
    suite_sha256: str | None = None  # of a user's suite
    seed: int
    chunk_size: int
    batch_size: int
    curve_images: int
    save_adversarials: bool = False
    deepens: Base | None = None
    random: bool = False  # whether the model is
    behaviour: Behaviour | None = None
    first_logits: list[float] = Field(repr=False)  # all that format 1 knows of the behaviour
    warnings: list[str] = Field(default_factory=list)  # the doubts that arose before any attack

    _upgrade = model_validator(mode="before")(_with_threats)

    @property
    def chunks(self) -> int:
        return math.ceil(self.images / self.chunk_size)

    @property
    def radii(self) -> dict[str, float]:
        """Those of the threats in the union."""
        return {name: threat.radius for name, threat in self.threats.items() if threat.in_union}

    @property
    def suite_name(self) -> str:
        return f"{self.deepens.suite}+{self.suite}" if self.deepens else self.suite

    def by_radius(self, name: str) -> list[str]:
        """The columns of one threat, from its largest radius down."""
        smaller = [column for column, each in self.threats.items() if each.smaller_than == name]
        return [name, *sorted(smaller, key=lambda column: -self.threats[column].radius)]

    def span(self, chunk: int) -> range:
        return range(self.images)[chunk * self.chunk_size : (chunk + 1) * self.chunk_size]

    def identity(self) -> dict[str, Any]:
        """The settings that decide the verdicts. Names and paths may change."""
        keys = "images suite seed chunk_size batch_size curve_images save_adversarials"
        settings = self.model_dump(include=set(keys.split()))
        settings |= {"suite's code": self.suite_sha256} if self.suite_sha256 else {}
        for name, threat in self.threats.items():
            if threat.code_sha256 or not threat.in_union:
                settings[name] = threat.identity
        return settings | {
            "radii": self.radii,
            "weights": self.model.weights_sha256[:16],
            "data": self.data.fingerprint[:16],
            "deepened evaluation": self.deepens and self.deepens.digest,
        }

    def digest(self) -> str:
        """What each chunk is stamped with. Take it from the plan that the folder holds."""
        definition = (self.model.definition_sha256 or "built in")[:16]
        stamp = self.identity() | {"format": self.format, "model definition": definition}
        return hashlib.sha256(json.dumps(stamp, sort_keys=True).encode()).hexdigest()[:16]

    def same_model(self, other: "Plan") -> bool:
        """Whether the two have the same weights, and give the same logits and gradients."""
        if self.model.weights_sha256 != other.model.weights_sha256:
            return False
        if self.random or other.random:
            return self.random == other.random  # Its draws differ from one device to another.
        if self.behaviour and other.behaviour:
            return self.behaviour.matches(other.behaviour)
        # With no gradients to go by, two factories in one file are taken for two models.
        factories = {short_name(plan.model.source).partition(".py:")[2] for plan in (self, other)}
        ours, theirs = np.array(self.first_logits), np.array(other.first_logits)
        return (
            len(factories) == 1
            and ours.shape == theirs.shape
            and np.abs(ours - theirs).max() <= 1e-3 * np.abs(ours).max()
        )

    def differences(self, given: "Plan") -> list[str]:
        """Why the given plan cannot continue this one, if it cannot."""
        changes = differences(self.identity(), given.identity())
        if not (changes or self.same_model(given)):
            return ["the model now gives other logits or gradients"]
        return changes


class GradientCheck(Record):
    """How well the model's gradients predict its outputs. See evaluation/gradients.py."""

    errors: dict[str, float]
    warnings: list[str]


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
    """The verdicts on consecutive images.

    The arrays are `label`, `prediction` and `clean`, and for each threat those that begin with
    `right/`, `autoattack/`, `curve/`, `adversarial/` and `sample/`.
    """

    header: ChunkHeader
    arrays: Arrays


class Curve(BaseModel):
    images: int
    multiples: list[float]  # of each threat's radius
    accuracy: dict[str, list[float]]


class PerceptualResult(BaseModel):
    network: str
    source: str
    weights_sha256: str | None  # None where the model measures with its own features
    bound: float
    steps: int
    accuracy: float


class AutoAttackResult(BaseModel):
    """What AutoAttack found alone, for comparison with papers."""

    robust: dict[str, float]
    union: float
    average: float


class Results(Record):
    images: int
    clean: float
    robust: dict[str, float]  # under each threat in the union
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
    threats: dict[str, ThreatResult]  # those outside the union too
    autoattack: AutoAttackResult | None = None
    random: bool = False
    gradient_errors: dict[str, float] = Field(default_factory=dict)

    _upgrade = model_validator(mode="before")(_with_threats)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trusted(self) -> bool:
        """False if the attacks may have failed for a reason other than robustness."""
        return not any(INFLATED in warning for warning in self.warnings)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ppgd(self) -> PerceptualResult | None:
        """That entry of `threats`, as the field that users' scripts have read since 0.1.0."""
        if not (found := self.threats.get("ppgd")):
            return None
        return PerceptualResult(**found.settings, bound=found.radius, accuracy=found.accuracy)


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
    def breaking_radii_file(self) -> Path:
        return self.path / "breaking_radius.csv"

    @property
    def samples_file(self) -> Path:
        return self.path / "samples.npz"

    @property
    def gradients_file(self) -> Path:
        return self.path / "gradients.json"

    @property
    def weights_file(self) -> Path:
        """A copy of the weights of a run that is still training, until the evaluation is done."""
        return self.path / "weights.safetensors"

    def chunk_file(self, index: int, *, begun: bool = False) -> Path:
        """With `begun`, the file that holds the chunk's state until it is done."""
        return self.chunks / f"{index:05d}{'.begun' if begun else ''}.npz"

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
        if changes := self.plan().differences(plan):
            raise InputError(
                f"{self.path} holds another evaluation: {'; '.join(changes)}. "
                "Continue it with its own settings, or use another --out."
            )

    def adopt(self, plan: Plan, on_start: Callable[[], None] = lambda: None) -> Plan:
        """Start the plan here, or join it. Returns the plan as the folder holds it."""
        claim_folder(self.path, PLAN_FILE, "an evaluation")
        with locked(self.path, patience=600):
            self.check_accepts(plan)
            if (self.path / PLAN_FILE).exists():
                # The same weights may since have become those of a finished run.
                saved = self.plan()
                stage = {"unfinished": plan.model.unfinished, "total_steps": plan.model.total_steps}
                model = saved.model.model_copy(update=stage)
                plan = saved.model_copy(update={"model": model, "warnings": plan.warnings})
                if plan != saved:
                    plan.write(self.path / PLAN_FILE)
            else:
                plan.write(self.path / PLAN_FILE)
                on_start()
            self.chunks.mkdir(exist_ok=True)
        return plan

    def missing(self, indices: Iterable[int]) -> list[int]:
        present = {path.name for path in self.chunks.glob("*.npz")}
        return [index for index in indices if self.chunk_file(index).name not in present]

    def write_chunk(self, chunk: Chunk, *, begun: bool = False) -> None:
        header = {"header": np.array(chunk.header.model_dump_json())}
        write_arrays(self.chunk_file(chunk.header.index, begun=begun), chunk.arrays | header)

    def read_chunk(
        self, plan: Plan, index: int, *, adversarials: bool = False, begun: bool = False
    ) -> Chunk:
        path, redo = self.chunk_file(index, begun=begun), "Delete it and run `evaluate` again."
        try:
            with np.load(path) as file:
                names = [name for name in file if adversarials or "adversarial/" not in name]
                arrays = {name: file[name] for name in names}
            header = ChunkHeader.parse(arrays.pop("header").item(), path)
        except InputError:
            raise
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


def write_columns(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """As CSV, with 1 and 0 for true and false."""
    with replacing(path) as temporary, temporary.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*((1 * column).tolist() for column in columns.values()), strict=True))
