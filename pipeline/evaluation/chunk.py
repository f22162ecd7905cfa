"""Scoring one chunk of images under every threat."""

from collections.abc import Callable
from importlib.metadata import version
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from pipeline.artifacts.evaluations import Arrays, Chunk, ChunkHeader, Plan
from pipeline.attacks.fast import quick_attack
from pipeline.attacks.perceptual import Perception
from pipeline.config.evaluation import SUITES
from pipeline.evaluation import guards
from pipeline.evaluation.aggregate import CURVE_MULTIPLES
from pipeline.evaluation.metered import Metered
from pipeline.evaluation.verifier import Verifier
from pipeline.threats import Threat, make_threats

SAMPLES = 8


def score_chunk(
    model: Metered,
    images: Tensor,
    labels: Tensor,
    plan: Plan,
    index: int,
    yardstick: nn.Module | None = None,
    earlier: Chunk | None = None,
    after_threat: Callable[[], None] = lambda: None,
) -> Chunk:
    """With `earlier`, attack only its survivors, so that each image keeps its worst verdict."""
    model.take_counts()
    trial = Verifier(model, images, labels, plan.batch_size)
    clean = trial.clean()
    known = {
        name: torch.as_tensor(array, device=images.device)
        for name, array in (earlier.arrays if earlier else {}).items()
    }
    found = {"label": labels, "clean": clean & known.get("clean", clean)}
    survivors = torch.zeros_like(clean)
    threats = {threat.norm: threat for threat in make_threats(plan.radii)}
    for norm in plan.attacks:
        standing, seed = clean & known.get(f"right/{norm}", clean), plan.seed + index
        if norm in threats:
            right, ended = trial.attack(
                resolve_name(SUITES[plan.suite]), threats[norm], standing, seed
            )
            survivors |= right
            on_curve = max(0, plan.curve_images - plan.span(index).start)
            found[f"curve/{norm}"] = _curve(
                trial, threats[norm], clean[:on_curve], right[:on_curve]
            )
        elif plan.ppgd and "right/ppgd" not in known:
            perception = Perception(model, model.module, yardstick)
            right, ended = trial.attack_perceptually(perception, plan.ppgd.bound, standing, seed)
        else:  # A deeper suite has nothing to add to PPGD.
            right, ended = standing, images.clone()
        found[f"right/{norm}"] = right
        if plan.save_adversarials:
            if f"right/{norm}" in known:
                ended[~known[f"right/{norm}"]] = known[f"adversarial/{norm}"]
            found[f"adversarial/{norm}"] = ended[~right]
        if index == 0 and not earlier:
            found |= _samples(trial, norm, ended, standing & ~right)
        after_threat()
    found |= {name: value for name, value in known.items() if name.startswith("sample/")}

    warnings = guards.gradient_warnings(
        model, images[survivors], labels[survivors], plan.batch_size
    )
    passes, bad_gradients = model.take_counts()
    if bad_gradients:
        warnings.append(guards.BAD_GRADIENTS)
    if earlier:
        passes, warnings = passes + earlier.header.passes, warnings + earlier.header.warnings
    versions = {name: version(name) for name in ("ncat-pipeline", "torch", "pyautoattack")}
    header = ChunkHeader(
        plan=plan.digest(), index=index, passes=passes, versions=versions, warnings=warnings
    )
    arrays: Arrays = {name: value.cpu().numpy() for name, value in found.items()}
    return Chunk(header, arrays)


def _curve(trial: Verifier, threat: Threat, clean: Tensor, right: Tensor) -> Tensor:
    """Verdicts for the first images at each multiple of the radius, from the quick attack.

    An image that stands at one radius stands at all smaller ones, so few need attacking.
    """
    count = len(clean)
    first = Verifier(trial.model, trial.images[:count], trial.labels[:count], trial.batch_size)
    verdicts = {1.0: right}
    for multiple in sorted(CURVE_MULTIPLES, key=lambda multiple: abs(multiple - 1))[1:]:
        if multiple > 1:
            safe, unknown = torch.zeros_like(right), verdicts[max(verdicts)]
        else:
            safe = verdicts[min(verdicts)]
            unknown = clean & ~safe
        verdicts[multiple] = safe | first.attack(quick_attack, threat.scaled(multiple), unknown)[0]
    return torch.stack([verdicts[multiple] for multiple in CURVE_MULTIPLES], dim=1)


def _samples(trial: Verifier, norm: str, ended: Tensor, broken: Tensor) -> dict[str, Tensor]:
    rows = broken.nonzero()[:SAMPLES, 0]
    if not len(rows):
        return {}
    return {
        f"sample/{norm}/label": trial.labels[rows],
        f"sample/{norm}/prediction": trial.model(ended[rows]).argmax(1),
        f"sample/{norm}/clean": trial.images[rows],
        f"sample/{norm}/attacked": ended[rows],
    }
