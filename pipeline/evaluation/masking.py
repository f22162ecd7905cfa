"""Checks for gradient masking: does a model resist the attacks, or only hide its gradients?

Each check is an attack that should be weaker than the suite. Where one breaks images that the
suite left robust, the suite's figure is too high.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.artifacts.evaluations import DataInfo, ModelInfo
from pipeline.artifacts.files import Record
from pipeline.attacks.ascent import ascend, noise_attack
from pipeline.attacks.autoattack import run_autoattack
from pipeline.attacks.fast import quick_attack
from pipeline.attacks.gradient import Attack, Model
from pipeline.attacks.nuclear import nuclear_objective
from pipeline.errors import InputError
from pipeline.evaluation.doubts import chance_doubts, training_doubts
from pipeline.evaluation.gradients import (
    BAD_GRADIENTS,
    ZERO_GRADIENTS,
    check_gradients,
    has_zero_gradient,
)
from pipeline.evaluation.jobs import Job
from pipeline.evaluation.metered import Metered, evaluating
from pipeline.evaluation.planning import Search
from pipeline.evaluation.verifier import Verifier
from pipeline.methods.ncat import NCAT
from pipeline.runtime.progress import progress
from pipeline.runtime.randomness import Randomness, seeded
from pipeline.threats import Threat

# The suite may miss this proportion of the images under a threat before a check fails.
TOLERANCE = 0.005
STEPS = 20
NOISE_DRAWS = 50
FEWEST_SURVIVORS = 20

Verdicts = dict[str, Tensor]  # by threat: whether each image is still robust


class Check(BaseModel):
    name: str
    verdict: Literal["pass", "FAIL", "not run"]
    evidence: str


class MaskingReport(Record):
    passed: bool | None  # None where too few images survived the suite to tell
    survivors: int
    checks: list[Check]
    images: int
    suite: str
    robust: dict[str, float]
    radii: dict[str, float]
    model: ModelInfo
    data: DataInfo
    warnings: list[str]


def check_masking(job: Job, surrogate: nn.Module | None, queries: int) -> MaskingReport:
    with (
        evaluating(job.model, job.device) as model,
        nullcontext() if surrogate is None else evaluating(surrogate, job.device) as other,
        seeded(job.plan.seed, job.device),
    ):
        return _run_checks(job, model, other, queries)


def _run_checks(job: Job, model: Metered, surrogate: Model | None, queries: int) -> MaskingReport:
    plan = job.plan
    threats = [job.searches[name].threat for name in plan.radii]
    threats = [threat for threat in threats if threat.has_geometry()]
    if others := plan.threats.keys() - {threat.norm for threat in threats}:
        raise InputError(
            "The masking checks take one radius for each threat in the union that defines "
            f"`project` and `steepest`. Leave out {', '.join(sorted(others))}."
        )
    if plan.random:
        raise InputError(
            "The masking checks compare verdicts image by image, which a random model changes by "
            "chance. Turn off its dropout or noise."
        )
    verifier = Verifier(model, *job.test_images(range(plan.images)), plan.batch_size)
    clean = verifier.clean()
    # NCAT's objective, with the run's own settings where it has them.
    own = plan.model.recipe.method.settings if plan.model.recipe else {}
    settings = dict(NCAT.Settings()) | own
    attacks: dict[str, Attack] = {
        "one step": _in_batches(partial(_cross_entropy_ascent, steps=1)),
        "square": partial(run_autoattack, attacks=["square"], square_queries=queries),
        "noise": _in_batches(partial(noise_attack, draws=NOISE_DRAWS)),
        "nuclear": _in_batches(
            partial(_nuclear_ascent, weight=settings["weight"], group_size=settings["group_size"])
        ),
    }
    if surrogate is not None:
        attacks["transfer"] = _in_batches(
            lambda _, *rest: _cross_entropy_ascent(surrogate, *rest, steps=STEPS)
        )
    found: dict[str, Verdicts] = {}
    with progress("Check", 0, 1 + len(attacks)) as update:
        found["suite"] = {
            name: _under_suite(verifier, search, clean, plan.seed)
            for name, search in job.searches.items()
        }
        for name, attack in attacks.items():
            found[name] = {
                threat.norm: verifier.attack(attack, threat, clean, plan.seed)[0]
                for threat in threats
                if name != "square" or threat.autoattack_name
            }
            update(len(found), name)

    suite = found["suite"]
    survivors = torch.stack(list(suite.values())).any(0)
    no_stronger = partial(_no_stronger, suite=suite)
    checks = [
        _gradients_inform(verifier, model, job.first_images, threats, survivors),
        no_stronger("Black-box Square is no stronger", found["square"]),
        no_stronger("Transfer is no stronger", found.get("transfer")),
        _many_beat_one(verifier, threats, found["one step"], suite),
        _falls_to_zero(verifier, threats, suite),
        no_stronger("Random noise finds nothing new", found["noise"]),
        no_stronger("A nuclear-norm attack finds nothing new", found["nuclear"]),
    ]
    passed, count = all(check.verdict != "FAIL" for check in checks), int(survivors.sum())
    return MaskingReport(
        passed=None if passed and count < FEWEST_SURVIVORS else passed,
        survivors=count,
        checks=checks,
        images=plan.images,
        suite=plan.suite,
        robust={norm: int(right.sum()) / plan.images for norm, right in suite.items()},
        radii=plan.radii,
        model=plan.model,
        data=plan.data,
        warnings=[
            *plan.warnings,
            *training_doubts(plan.model),
            *chance_doubts(float(clean.float().mean()), plan.images, len(plan.data.classes)),
        ],
    )


def _under_suite(verifier: Verifier, search: Search, clean: Tensor, seed: int) -> Tensor:
    robust = clean
    for stage in search.suite.stages(is_random=False):
        given = clean if stage.afresh else robust
        robust = robust & verifier.attack(stage.attack, search.threat, given, seed)[0]
    return robust


def _check(name: str, passed: bool, evidence: str) -> Check:
    return Check(name=name, verdict="pass" if passed else "FAIL", evidence=evidence)


def _no_stronger(name: str, other: Verdicts | None, suite: Verdicts) -> Check:
    if other is None:
        return Check(
            name=name, verdict="not run", evidence="name another model with --transfer-from"
        )
    if not other:
        return Check(name=name, verdict="not run", evidence="it has no form for these threats")
    missed = {norm: int((suite[norm] & ~other[norm]).sum()) for norm in other}
    passed = all(count <= TOLERANCE * len(suite[norm]) for norm, count in missed.items())
    evidence = (f"{norm} {other[norm].float().mean():.1%} ({missed[norm]} new)" for norm in other)
    return _check(name, passed, ", ".join(evidence))


def _many_beat_one(
    verifier: Verifier, threats: list[Threat], one_step: Verdicts, suite: Verdicts
) -> Check:
    """By the loss too, since on a few images one step may well break as many as twenty do."""

    def loss_after(steps: int) -> float:
        ascent = _in_batches(partial(_cross_entropy_ascent, steps=steps))
        attacked = [
            ascent(verifier.model, verifier.images, verifier.labels, threat, 0, verifier.batch_size)
            for threat in threats
        ]
        logits = torch.cat(
            [verifier.model(batch) for batch in torch.cat(attacked).split(verifier.batch_size)]
        )
        return float(cross_entropy(logits, verifier.labels.repeat(len(threats))))

    check = _no_stronger("Many steps beat one", one_step, suite)
    one, many = loss_after(1), loss_after(STEPS)
    evidence = f"after one: {check.evidence}; loss {one:.3g}, and {many:.3g} after {STEPS}"
    return _check(check.name, check.verdict == "pass" and many > one, evidence)


def _falls_to_zero(verifier: Verifier, threats: list[Threat], suite: Verdicts) -> Check:
    evidence, passed = [], True
    for threat in threats:
        robust = suite[threat.norm]
        # No ball need be larger than the one that holds every image.
        diameter = min(threat.diameter(verifier.images[0].numel()), threat.radius * 2**20)
        multiple = 1.0
        while robust.any() and threat.radius * multiple < diameter:
            multiple *= 2
            robust, _ = verifier.attack(quick_attack, threat.scaled(multiple), robust)
        passed &= not robust.any()
        evidence.append(f"{threat.norm} {robust.float().mean():.1%} at {multiple:g}×")
    return _check("Accuracy falls to zero as the radius grows", passed, ", ".join(evidence))


def _gradients_inform(
    verifier: Verifier,
    model: Metered,
    first_images: Tensor,
    threats: list[Threat],
    survivors: Tensor,
) -> Check:
    images, labels = verifier.images[survivors], verifier.labels[survivors]
    size = verifier.batch_size
    check = check_gradients(model, first_images, threats, size)
    warnings = [ZERO_GRADIENTS] * has_zero_gradient(model, images, labels, size)
    warnings += [BAD_GRADIENTS] * model.take_counts()[1] + check.warnings
    errors = ", ".join(f"{name} {error:.2f}" for name, error in check.errors.items())
    evidence = "; ".join(warning.partition(". ")[0] for warning in warnings)
    return _check("Gradients are informative", not warnings, evidence or f"errors: {errors}")


def _in_batches(attack: Callable[[Model, Tensor, Tensor, Threat, Randomness], Tensor]) -> Attack:
    def whole(
        model: Model, images: Tensor, labels: Tensor, threat: Threat, seed: int, batch_size: int
    ) -> Tensor:
        batches = enumerate(zip(images.split(batch_size), labels.split(batch_size), strict=True))
        return torch.cat(
            [
                attack(model, *batch, threat, Randomness(seed).fork(number))
                for number, batch in batches
            ]
        )

    return whole


def _cross_entropy_ascent(
    model: Model, images: Tensor, labels: Tensor, threat: Threat, _: Randomness, *, steps: int
) -> Tensor:
    return ascend(model, images, images, threat, partial(cross_entropy, target=labels), steps)


def _nuclear_ascent(
    model: Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    randomness: Randomness,
    weight: float,
    group_size: int,
) -> Tensor:
    """Many steps on the objective that NCAT trains against with one."""
    objective = nuclear_objective(labels, model(images), weight, group_size)
    return ascend(model, images, threat.random_start(images, randomness), threat, objective, STEPS)
