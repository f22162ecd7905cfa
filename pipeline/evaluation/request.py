"""What a user asks of an evaluation. Each option is declared here alone, for every command.

None stands for the default, which may depend on the model. This module does not import torch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from pydantic.fields import FieldInfo

from pipeline.attacks.suites import SUITES, Suite
from pipeline.config.components import anchored_reference
from pipeline.config.documents import Section
from pipeline.config.evaluation import default_batch_size, parse_threats
from pipeline.config.model import parse_model_args, parse_normalization
from pipeline.config.names import anchored
from pipeline.config.radii import SeveralRadii
from pipeline.config.values import Count, Positive
from pipeline.errors import InputError
from pipeline.threats import THREATS, Threat, check_radii, make_threats
from pipeline.threats.perceptual import PPGD

Radii = dict[str, tuple[float, ...]]  # by threat, largest first


@dataclass(frozen=True)
class Option:
    """How a field of `Request` is typed on the command line."""

    name: str
    metavar: str | None  # None for a flag
    help: str
    # An option that may be repeated has a function that reads all its values into a mapping.
    parse_all: Callable[[list[str]], Mapping[str, Any]] | None = None

    @staticmethod
    def of(field: FieldInfo) -> "Option":
        return next(each for each in field.metadata if isinstance(each, Option))


def _checked_suite(name: str) -> str:
    name = anchored_reference(SUITES.spelled(name), Path())
    kind = SUITES.find(name)
    if kind.attack is Suite.attack and kind.stages is Suite.stages:
        raise InputError("a suite must define `attack`.")
    return name


def _checked_threats(given: Radii) -> Radii:
    radii = {
        anchored_reference(THREATS.spelled(name), Path()): radius for name, radius in given.items()
    }
    check_radii(radii)
    return radii


def _checked_normalization(text: str) -> str:
    parse_normalization(text)
    return text


_Path = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Request(Section):
    model: Annotated[
        str | None,
        Option(
            "--model",
            "MODEL",
            "In place of RUN: timm:NAME, torchvision:NAME, hf:NAME, or a class or function that "
            "builds the network, as FILE.py:Name or module:Name.",
        ),
    ] = None
    model_args: Annotated[
        dict[str, str] | None,
        Option("--model-arg", "KEY=VALUE", "An argument for --model. Repeat it.", parse_model_args),
    ] = None
    checkpoint: Annotated[
        _Path | None, Option("--checkpoint", "FILE", "The weights to load into --model.")
    ] = None
    normalize: Annotated[
        Annotated[str, AfterValidator(_checked_normalization)] | None,
        Option(
            "--normalize",
            "NAME|MEAN:STD",
            "The normalisation that --model expects, such as cifar10, imagenet or 0.5:0.5.",
        ),
    ] = None
    weights: Annotated[
        Literal["best", "last", "raw"] | None,
        Option(
            "--weights",
            "best|last|raw",
            "A run's best EMA by validation (default), its last EMA, or its raw weights.",
        ),
    ] = None
    data: Annotated[
        _Path | None,
        Option("--data", "DATA", "A store, or the files of a small data set. Default: the run's."),
    ] = None
    suite: Annotated[
        str,
        AfterValidator(_checked_suite),
        Option(
            "--suite",
            "SUITE",
            "standard (all of AutoAttack), apgd (its two APGD attacks), fast (ours), both "
            "(standard and fast), or your own as FILE.py:Name.",
        ),
    ] = "both"
    images: Annotated[
        Count | None, Option("--images", "N", "Use only the first N test images.")
    ] = None
    threats: Annotated[
        Annotated[SeveralRadii, AfterValidator(_checked_threats)] | None,
        Option(
            "--threat",
            "NAME=RADIUS",
            "Once for each threat, as in linf=8/255, linf=4/255,8/255 or FILE.py:Name=0.5. "
            "Default: the run's threats, or else the usual ones for the data.",
            parse_threats,
        ),
    ] = None
    ppgd: Annotated[
        bool, Option("--ppgd", None, "Add the perceptual attack, as a column outside the union.")
    ] = False
    ppgd_network: Annotated[
        Annotated[str, AfterValidator(lambda name: anchored(name, Path()))] | None,
        Option(
            "--ppgd-network",
            "NETWORK",
            "What measures its distance: alexnet (default), a file of AlexNet's weights, "
            "timm:NAME, or self.",
        ),
    ] = None
    ppgd_bound: Annotated[
        Positive | None, Option("--ppgd-bound", "X", "Its bound. Default: 0.5.")
    ] = None
    save_adversarials: Annotated[
        bool, Option("--save-adversarials", None, "Keep every image that the model got wrong.")
    ] = False
    deepen: Annotated[
        _Path | None,
        Option("--deepen", "EVAL", "Attack only the survivors of this finished evaluation."),
    ] = None
    seed: Annotated[int, Field(ge=0, lt=2**32), Option("--seed", "N", "The attacks' seed.")] = 0
    chunk_size: Annotated[
        Count | None,
        Option("--chunk-size", "N", "Images in a chunk, the unit of work. Default: by the suite."),
    ] = None
    batch_size: Annotated[
        Count | None, Option("--batch-size", "N", "Images in a pass. Default: 250, or 50 if large.")
    ] = None
    curve_images: Annotated[
        Annotated[int, Field(ge=0)] | None,
        Option("--curve-images", "N", "Images for accuracy against radius. Default: 100."),
    ] = None

    def count_images(self, available: int) -> int:
        if (self.images or 0) > available:
            raise InputError(
                f"--images {self.images}, but the test set has {available}. Ask for fewer."
            )
        return self.images or available

    def chunk_and_batch_size(self, image_shape: Sequence[int]) -> tuple[int, int]:
        usual = default_batch_size(image_shape)
        chunk = self.chunk_size or usual * SUITES.find(self.suite).batches_per_chunk
        return chunk, min(self.batch_size or usual, chunk)

    def names_the_union(self) -> bool:
        """Whether the threats replace the default ones, which those outside the union do not."""
        return any(THREATS.find(name).in_union for name in self.threats or {})

    def threat_radii(self, defaults: Mapping[str, float]) -> Radii:
        radii: Radii = (
            {} if self.names_the_union() else {name: (size,) for name, size in defaults.items()}
        )
        radii |= self.threats or {}
        if self.ppgd or self.ppgd_network or self.ppgd_bound:
            usual = radii.get(PPGD.norm, (PPGD.usual_radius,))
            radii[PPGD.norm] = (self.ppgd_bound,) if self.ppgd_bound else usual
        return radii

    def make_threats(self, radii: Radii) -> list[Threat]:
        """Each threat at its largest radius."""
        return [
            replace(threat, network=self.ppgd_network)
            if self.ppgd_network and isinstance(threat, PPGD)
            else threat
            for threat in make_threats({name: sizes[0] for name, sizes in radii.items()})
        ]

    def fetch(self) -> None:
        """Download what the threats need, before a job on a node that may have no network."""
        for threat in self.make_threats(self.threat_radii({})):
            threat.loaded()

    def words(self) -> list[str]:
        """The options that make this request."""
        words = []
        for key, value in self.model_dump(exclude_defaults=True).items():
            option = Option.of(type(self).model_fields[key])
            if option.parse_all:
                for name, item in value.items():
                    text = item if isinstance(item, str) else ",".join(map(repr, item))
                    words.append(f"{option.name}={name}={text}")
            else:
                words.append(f"{option.name}={value}" if option.metavar else option.name)
        return words
