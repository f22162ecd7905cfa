"""Scoring one chunk of images under every threat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import version

import torch
from torch import Tensor

from pipeline.artifacts.evaluations import Chunk, ChunkHeader, Passes, Plan
from pipeline.attacks.fast import quick_attack
from pipeline.attacks.suites import Stage
from pipeline.evaluation.aggregate import CURVE_MULTIPLES
from pipeline.evaluation.gradients import BAD_GRADIENTS, ZERO_GRADIENTS, has_zero_gradient
from pipeline.evaluation.metered import Metered
from pipeline.evaluation.planning import Search
from pipeline.evaluation.verifier import Verifier
from pipeline.runtime.randomness import Randomness, seeded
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
        self._verifier = Verifier(model, images, labels, plan.batch_size, plan.random)
        self._known = self._tensors(earlier) if earlier else {}
        self._passes = earlier.header.passes if earlier else Passes()
        self._warnings = list(earlier.header.warnings) if earlier else []
        model.take_counts()
        with seeded(self._seed, images.device):
            predictions = self._verifier.predictions()
        clean = (predictions == labels) & self._known.get("clean", True)
        if plan.random and earlier:
            clean = self._known["clean"]  # A second draw would lower the clean accuracy.
        self._found = {"label": labels, "prediction": predictions, "clean": clean}
        for key, value in self._known.items():
            if key.startswith(("sample/", "autoattack/")):
                self._found[key] = value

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
        self, searches: Mapping[str, Search], at_pause: Callable[[int], None] = lambda _: None
    ) -> Chunk:
        """`at_pause` is called wherever the state may be saved, with the number of columns done."""
        plan, found, verifier = self._plan, self._found, self._verifier
        largest = [name for name, threat in plan.threats.items() if not threat.smaller_than]
        for columns in map(plan.by_radius, largest):
            safe = torch.zeros_like(found["clean"])
            for name in columns:
                if f"right/{name}" not in found:
                    for _ in self._search(name, searches[name], safe):
                        at_pause(sum(key.startswith("right/") for key in found))
                    self._finish(name, searches[name].threat)
                # An image that is robust at one radius is robust at all smaller ones. But if only
                # a random model's unlucky images drew again, its figures would be too high.
                safe = safe if plan.random else found[f"right/{name}"]
        survivors = torch.stack([found[f"right/{name}"] for name in plan.threats]).any(0)
        with seeded(self._seed, survivors.device):
            images, labels = verifier.images[survivors], verifier.labels[survivors]
            if has_zero_gradient(self._model, images, labels, verifier.batch_size):
                self._warnings.append(ZERO_GRADIENTS)
        return self.state()

    def _search(self, name: str, search: Search, safe: Tensor) -> Iterator[None]:
        """Run the suite's stages from where they were left, and yield after each part of one.

        The keys that begin with `open/` hold this search's state.
        """
        found, info = self._found, self._plan.threats[name]
        before = found["clean"] & self._known.get(f"right/{name}", True)
        found.setdefault("open/right", before.clone())
        found.setdefault("open/images", self._verifier.images.clone())
        # In a deeper evaluation, a stand-in for the suite does not repeat its work.
        is_repeat = f"right/{name}" in self._known and "+" not in info.attack
        stages = [] if is_repeat else search.suite.stages(self._plan.random)
        for number in range(int(found.get("open/stage", 0)), len(stages)):
            stage, found["open/stage"] = stages[number], torch.tensor(number)
            found.setdefault(
                "open/waiting", (before if stage.afresh else found["open/right"]) & ~safe
            )
            while found["open/waiting"].any():
                self._attack_next(stage, search.threat, number)
                yield
            del found["open/waiting"]
            if stage.ends_autoattack and not self._known:
                found[f"autoattack/{name}"] = found["open/right"].clone()
        found.pop("open/stage", None)

    def _attack_next(self, stage: Stage, threat: Threat, number: int) -> None:
        found, waiting = self._found, self._found["open/waiting"]
        taken = (
            waiting & (waiting.cumsum(0) <= self._plan.batch_size) if stage.by_batch else waiting
        )
        # A random model must not make the same draws in two verdicts on one image.
        draws = Randomness(self._seed).fork(
            threat.norm, str(threat.radius), number, int(waiting.sum())
        )
        with seeded(draws.key, waiting.device):
            right, ended = self._verifier.attack(stage.attack, threat, taken, self._seed)
        broken = taken & ~right
        found["open/images"][broken] = ended[broken]
        found["open/right"], found["open/waiting"] = found["open/right"] & ~broken, waiting & ~taken

    def _finish(self, name: str, threat: Threat) -> None:
        found, known, plan = self._found, self._known, self._plan
        found[f"right/{name}"] = right = found.pop("open/right")
        ended = found.pop("open/images")
        with seeded(self._seed, right.device):
            # Where a threat has several radii, they are its curve.
            if name in plan.radii and plan.by_radius(name) == [name] and threat.has_geometry():
                count = max(0, plan.curve_images - self._index * plan.chunk_size)
                clean = found["clean"][:count]
                found[f"curve/{name}"] = _curve(self._verifier, threat, clean, right[:count])
            if self._index == 0 and not (known or plan.threats[name].smaller_than):
                found |= _samples(self._verifier, name, ended, found["clean"] & ~right)
        if plan.save_adversarials:
            if f"right/{name}" in known:
                ended[~known[f"right/{name}"]] = known[f"adversarial/{name}"]
            found[f"adversarial/{name}"] = ended[~right]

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
    predictions = verifier.model(ended[rows]).argmax(1)
    is_wrong = predictions != verifier.labels[rows]  # A random model may be right on this draw.
    rows, predictions = rows[is_wrong], predictions[is_wrong]
    return {
        f"sample/{name}/label": verifier.labels[rows],
        f"sample/{name}/prediction": predictions,
        f"sample/{name}/clean": verifier.images[rows],
        f"sample/{name}/attacked": ended[rows],
    }
