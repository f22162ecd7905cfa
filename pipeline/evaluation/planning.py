"""From a request and a model to a plan. Every refusal comes before anything is written."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor, nn

from pipeline.artifacts.evaluations import DataInfo, ModelInfo, Plan, ThreatInfo
from pipeline.attacks.suites import SUITES, Suite, suite_for
from pipeline.config.components import code_digest, short_name
from pipeline.config.values import format_radius
from pipeline.errors import InputError
from pipeline.evaluation.guards import check_model, is_random
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.request import Radii, Request
from pipeline.models.behaviour import measure_behaviour
from pipeline.runtime.randomness import seeded
from pipeline.threats import THREATS, Threat, check_radii

log = logging.getLogger(__name__)

CURVE_IMAGES = 100


class Search(NamedTuple):
    """A threat at one radius, and the suite that searches it."""

    threat: Threat
    suite: Suite


def make_plan(
    request: Request,
    radii: Radii,
    model: nn.Module,
    info: ModelInfo,
    data: DataInfo,
    first_images: Tensor,
    count: int,
) -> tuple[Plan, dict[str, Search]]:
    """Check the model on the first test images, and fill in the request's defaults.

    Returns the plan, and the search for each of its columns.
    """
    shape, device = first_images.shape[1:], first_images.device
    check_radii(radii, shape)
    searches: dict[str, Search] = {}
    threats: dict[str, ThreatInfo] = {}
    with evaluating(model, device) as metered, seeded(0, device):
        logits = check_model(metered, first_images, len(data.classes))
        behaviour = measure_behaviour(metered, shape, device)
        for source, threat in zip(radii, request.make_threats(radii), strict=True):
            threat = threat.fitted(model, first_images)
            name, suite = suite_for(threat, request.suite)
            threats |= _describe(threat, radii[source], source, short_name(name))
            for column in threats.keys() - searches.keys():
                searches[column] = Search(replace(threat, radius=threats[column].radius), suite)
        if random := is_random(metered, first_images):
            _check_takes_random_models(searches, threats)
    chunk_size, batch_size = request.chunk_and_batch_size(shape)
    curve_images = CURVE_IMAGES if request.curve_images is None else request.curve_images
    is_ours = request.suite in SUITES.built_in
    plan = Plan(
        model=info,
        data=data,
        images=count,
        threats=threats,
        suite=short_name(request.suite),
        suite_sha256=None if is_ours else code_digest(SUITES.find(request.suite)),
        seed=request.seed,
        chunk_size=chunk_size,
        batch_size=batch_size,
        curve_images=0 if random else min(curve_images, count),
        save_adversarials=request.save_adversarials,
        random=random,
        behaviour=behaviour,
        first_logits=logits[:4, :10].flatten().tolist(),
    )
    return plan, searches


def _check_takes_random_models(
    searches: Mapping[str, Search], threats: Mapping[str, ThreatInfo]
) -> None:
    for column, (_, suite) in searches.items():
        if not suite.takes_random_models:
            raise InputError(
                f"The model gives different logits for the same images, and the attack "
                f"{threats[column].attack} would overstate the robustness of a random model. Turn "
                f"off its dropout or noise, leave out {column}, or give it an attack that takes "
                "such models."
            )
    log.warning(
        "The model is random, so each verdict rests on one draw after each attack. If that is not "
        "meant, turn off its dropout or noise."
    )


def _describe(
    threat: Threat, radii: Sequence[float], source: str, attack: str
) -> dict[str, ThreatInfo]:
    """A column for the threat, and one outside the union for each of its smaller radii."""
    largest = ThreatInfo(
        source=source,
        label=threat.label,
        radius=threat.radius,
        in_union=threat.in_union,
        attack=attack,
        settings=threat.settings(),
        code_sha256=None if source in THREATS.built_in else code_digest(type(threat)),
    )
    columns = {threat.norm: largest}
    for radius in radii[1:]:
        smaller = {"radius": radius, "label": f"{threat.label} {format_radius(radius)}"}
        columns[f"{threat.norm}@{radius:g}"] = largest.model_copy(
            update=smaller | {"in_union": False, "smaller_than": threat.norm}
        )
    return columns
