"""Scoring one chunk of images under every threat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version

import torch
from torch import Tensor

from pipeline.artifacts.evaluations import Chunk, ChunkHeader, Passes, Plan
from pipeline.attacks.fast import quick_attack
from pipeline.evaluation.aggregate import CURVE_MULTIPLES
from pipeline.evaluation.gradients import BAD_GRADIENTS, ZERO_GRADIENTS, has_zero_gradient
from pipeline.evaluation.metered import Metered, seeded
from pipeline.evaluation.planning import Attack
from pipeline.evaluation.verifier import Verifier
from pipeline.threats import Threat

SAMPLES = 8


class ChunkScorer:
    """Attacks one chunk, a stage at a time. Its state can be saved between any two stages.

    With `earlier`, the chunk of an evaluation that is being deepened, only the survivors of that
    are attacked, so that each image keeps its worst verdict.
    """

    def __init__(
        self,
        model: Metered,
        images: Tensor,
        labels: Tensor,
        plan: Plan,
        index: int,
        earlier: Chunk | None = None,
    ) -> None:
        self._model, self._plan, self._index, self._seed = model, plan, index, plan.seed + index
        self._verifier = Verifier(model, images, labels, plan.batch_size)
        self._known = self._tensors(earlier) if earlier else {}
        self._passes = earlier.header.passes if earlier else Passes()
        self._warnings = list(earlier.header.warnings) if earlier else []
        model.take_counts()
        with seeded(self._seed, images.device):
            predictions = self._verifier.predictions()
        clean = (predictions == labels) & self._known.get("clean", True)
        self._found = {"label": labels, "prediction": predictions, "clean": clean}
        self._found |= {key: value for key, value in self._known.items() if "sample/" in key}

    def restore(self, saved: Chunk) -> None:
        """Continue from what `state` gave."""
        self._model.take_counts()
        self._found = self._tensors(saved)
        self._passes, self._warnings = saved.header.passes, list(saved.header.warnings)

    def state(self) -> Chunk:
        passes, bad_gradients = self._model.take_counts()
        self._passes += passes
        self._warnings += [BAD_GRADIENTS] * bad_gradients
        header = ChunkHeader(
            plan=self._plan.digest(),
            index=self._index,
            passes=self._passes,
            versions={name: version(name) for name in ("ncat-pipeline", "torch", "pyautoattack")},
            warnings=sorted(set(self._warnings)),
        )
        return Chunk(header, {key: value.cpu().numpy() for key, value in self._found.items()})

    def score(
        self, attacks: Sequence[Attack], after_stage: Callable[[int], None] = lambda _: None
    ) -> Chunk:
        """`after_stage` is told how many of the threats are done."""
        found, verifier = self._found, self._verifier
        for done, (threat, suite) in enumerate(attacks):
            name = threat.norm
            if f"right/{name}" in found:
                continue
            # In a deeper evaluation, a stand-in for the suite does not repeat its work.
            is_repeat = (
                f"right/{name}" in self._known and "+" not in self._plan.threats[name].attack
            )
            found.setdefault("open/right", self._robust_before(name))
            found.setdefault("open/images", verifier.images.clone())
            stages = [] if is_repeat else suite.stages()
            for number in range(int(found.get("open/stages", 0)), len(stages)):
                self._run_stage(stages[number], threat)
                found["open/stages"] = torch.tensor(number + 1)
                after_stage(done)
            found.pop("open/stages", None)
            self._finish(threat, found.pop("open/right"), found.pop("open/images"))
        survivors = torch.stack([found[f"right/{name}"] for name in self._plan.threats]).any(0)
        with seeded(self._seed, survivors.device):
            images, labels = verifier.images[survivors], verifier.labels[survivors]
            if has_zero_gradient(self._model, images, labels, verifier.batch_size):
                self._warnings.append(ZERO_GRADIENTS)
        return self.state()

    def _run_stage(self, attack: Callable[..., Tensor], threat: Threat) -> None:
        before = self._found["open/right"]
        with seeded(self._seed, before.device):
            right, ended = self._verifier.attack(attack, threat, before, self._seed)
        self._found["open/images"][before & ~right] = ended[before & ~right]
        self._found["open/right"] = right

    def _finish(self, threat: Threat, right: Tensor, ended: Tensor) -> None:
        found, known, plan, name = self._found, self._known, self._plan, threat.norm
        found[f"right/{name}"] = right
        with seeded(self._seed, right.device):
            if threat.in_union and threat.has_geometry():
                count = max(0, plan.curve_images - self._index * plan.chunk_size)
                clean = found["clean"][:count]
                found[f"curve/{name}"] = _curve(self._verifier, threat, clean, right[:count])
            if self._index == 0 and not known:
                found |= _samples(self._verifier, name, ended, found["clean"] & ~right)
        if plan.save_adversarials:
            if f"right/{name}" in known:
                ended[~known[f"right/{name}"]] = known[f"adversarial/{name}"]
            found[f"adversarial/{name}"] = ended[~right]

    def _robust_before(self, name: str) -> Tensor:
        return self._found["clean"] & self._known.get(f"right/{name}", True)

    def _tensors(self, chunk: Chunk) -> dict[str, Tensor]:
        device = self._verifier.images.device
        return {key: torch.as_tensor(array, device=device) for key, array in chunk.arrays.items()}


def _curve(verifier: Verifier, threat: Threat, clean: Tensor, right: Tensor) -> Tensor:
    """Verdicts for the first images at each multiple of the radius, from the quick attack.

    An image that is robust at one radius is robust at all smaller ones, so few need attacking.
    """
    count = len(clean)
    first = replace(verifier, images=verifier.images[:count], labels=verifier.labels[:count])
    verdicts = {1.0: right}
    for multiple in sorted(CURVE_MULTIPLES, key=lambda multiple: abs(multiple - 1))[1:]:
        if multiple > 1:
            safe, unknown = torch.zeros_like(right), verdicts[max(verdicts)]
        else:
            safe = verdicts[min(verdicts)]
            unknown = clean & ~safe
        verdicts[multiple] = safe | first.attack(quick_attack, threat.scaled(multiple), unknown)[0]
    return torch.stack([verdicts[multiple] for multiple in CURVE_MULTIPLES], dim=1)


def _samples(verifier: Verifier, name: str, ended: Tensor, broken: Tensor) -> dict[str, Tensor]:
    rows = broken.nonzero()[:SAMPLES, 0]
    if not len(rows):
        return {}
    return {
        f"sample/{name}/label": verifier.labels[rows],
        f"sample/{name}/prediction": verifier.model(ended[rows]).argmax(1),
        f"sample/{name}/clean": verifier.images[rows],
        f"sample/{name}/attacked": ended[rows],
    }
