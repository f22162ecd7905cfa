"""How `fast` calls a model: in a few fixed shapes, in bf16, and on a GPU by replaying a graph."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from pipeline.attacks.gradient import Model, input_gradient, margin
from pipeline.attacks.step_rules import Restarts, StepRule
from pipeline.runtime.graphs import CaptureError, Graphs
from pipeline.runtime.precision import fast_precisions
from pipeline.threats import Threat

log = logging.getLogger(__name__)

SMALLEST_BATCH = 2


def batch_shapes(batch_size: int) -> list[int]:
    """The batch size and the powers of two below it, smallest first."""
    powers = (2**exponent for exponent in range(batch_size.bit_length()))
    return [*(size for size in powers if SMALLEST_BATCH <= size < batch_size), batch_size]


def in_batches(rows: Tensor, batch_size: int, spare: int = 0) -> Iterator[Tensor]:
    """The rows in batches of the fixed shapes.

    The last one may repeat some rows to fill up: a third as many again, or else up to `spare`.
    """
    shapes = batch_shapes(batch_size)
    while len(rows):
        size = max((size for size in shapes if 3 * size <= 4 * len(rows)), default=shapes[0])
        size = min((each for each in shapes if 0 <= each - len(rows) <= spare), default=size)
        yield rows[torch.arange(size, device=rows.device) % len(rows)]
        rows = rows[size:]


def in_bf16_if_faithful(model: Model, images: Tensor, labels: Tensor) -> Model:
    """The model under bf16 autocast, if the device has it and the model stays much the same."""

    def in_bf16(points: Tensor) -> Tensor:
        # A captured step must not keep weights from autocast's cache, which is freed on exit.
        with torch.autocast(points.device.type, torch.bfloat16, cache_enabled=False):
            return model(points).float()

    if "bf16" not in fast_precisions(images.device):
        return model
    logits, gradient = input_gradient(model, images, lambda logits: margin(logits, labels))
    try:
        rough_logits, rough_gradient = input_gradient(
            in_bf16, images, lambda logits: margin(logits, labels)
        )
    except (RuntimeError, TypeError):  # Some operations, and some exported programs, refuse bf16.
        return model
    margins, rough_margins = margin(logits, labels), margin(rough_logits, labels)
    is_faithful = _error(rough_margins[None], margins[None]) < 0.05 and (
        _error(rough_gradient.flatten(1), gradient.flatten(1)) < 0.3
    )
    return in_bf16 if is_faithful else model


def _error(rough: Tensor, exact: Tensor) -> float:
    return float(((rough - exact).abs().sum(1) / exact.abs().sum(1)).median())


class Stepper:
    """Takes all the steps of a batch of restarts, with no wait for the host between them."""

    def __init__(self, model: Model, search_model: Model, threat: Threat, device: torch.device):
        self._model, self._search_model, self._threat = model, search_model, threat
        self._graphs = Graphs(device) if device.type == "cuda" else None
        self._buffers: dict[tuple[StepRule, int], Restarts] = {}

    def run(self, rule: StepRule, restarts: Restarts) -> Restarts:
        model = self._model if rule.refines else self._search_model
        if self._graphs:
            try:
                return self._replay(self._graphs, model, rule, restarts)
            except CaptureError as error:
                log.info(f"The attack's steps run one by one, as they cannot be captured: {error}.")
                self._graphs = None
        for _ in range(rule.steps):
            restarts = rule.step(model, self._threat, restarts)
        return restarts

    def _replay(self, graphs: Graphs, model: Model, rule: StepRule, restarts: Restarts) -> Restarts:
        rows, calls = len(restarts.clean), 0
        if is_new := (key := (rule, rows)) not in self._buffers:
            self._buffers[key] = Restarts(*map(torch.empty_like, restarts))
        buffers = self._buffers[key]

        def load(values: Restarts) -> None:
            for buffer, value in zip(buffers, values, strict=True):
                buffer.copy_(value)

        def step() -> None:
            nonlocal calls
            calls += 1
            load(rule.step(model, self._threat, buffers))

        load(restarts)
        for _ in range(rule.steps - 1):
            graphs.run(key, step)
        # A wrong replay would only weaken the attack, unnoticed. So each graph is checked once.
        expected = rule.step(model, self._threat, buffers) if is_new else None
        graphs.run(key, step)
        # A replay does not call the model, so one that counts its passes has to be told.
        if count := getattr(self._model, "replayed", None):
            replayed = rows * (rule.steps - calls)
            count(replayed, replayed * rule.backward_passes)
        if expected and not _agree(buffers, expected):
            raise CaptureError("a replayed step differed from the same step taken directly")
        return buffers


def _agree(found: Restarts, expected: Restarts) -> bool:
    """Whether the points are nearly the same, as some GPU kernels add in no fixed order."""
    difference = (found.point - expected.point).abs() + (found.best - expected.best).abs()
    is_near = difference.sum() <= 0.02 * (expected.point - expected.clean).abs().sum()
    return bool(is_near) and found.best_margin.allclose(expected.best_margin, rtol=0.02)
