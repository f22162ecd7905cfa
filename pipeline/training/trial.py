"""`train.compile=auto`: try the fast forms of the step, and keep the fastest that is right.

Each form runs on a copy of the step that is then thrown away, so the trial leaves no trace. Each
rank runs its trial alone, so a failure on one cannot leave the others waiting in an exchange.
"""

import copy
import gc
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pipeline.data.dataset import Pixels
from pipeline.runtime.graphs import WARM_UP_RUNS, first_line
from pipeline.runtime.precision import DTYPES
from pipeline.runtime.randomness import seeded
from pipeline.runtime.world import World
from pipeline.training.agreement import Changes, changes_by_part, disagreement, python_numbers
from pipeline.training.forms import EAGER, FORMS, StepForm
from pipeline.training.loader import own_micro_batches
from pipeline.training.plan import TrainingPlan
from pipeline.training.state import load_step_state, step_state
from pipeline.training.step import TrainingStep

# For each threat: the warm-up, the capture, and two replays that are timed.
_TIMED_ROUNDS = 2
_ROUNDS = WARM_UP_RUNS + 1 + _TIMED_ROUNDS
# The trial takes about thirty steps, which a run with fewer left than this would not win back.
LEAST_STEPS = 200
# Compiling takes a minute or two, and saves at best about a third of what is left.
LEAST_SECONDS_TO_FUSE = 300
# With the usual first loss scale, fp16 would skip the trial's steps and leave nothing to compare.
_LOSS_SCALE = 128.0


class Choice(NamedTuple):
    form: StepForm
    reason: str


class _Result(NamedTuple):
    seconds: float  # for one step
    changes: Changes


@dataclass(frozen=True)
class Trial:
    """Compares forms from the state of `original`, on one batch."""

    original: TrainingStep
    plan: TrainingPlan
    batch: Pixels
    world: World
    precision: str

    def choose(self, steps_left: int, earlier: dict[str, str]) -> Choice:
        """The form that `train.compile` asks for. Every rank calls this, and all get the same.

        `earlier` has the result of each trial of this run by its hardware, and gains this one's.
        """
        setting, on_gpu = self.plan.recipe.train.compile, self.world.device.type == "cuda"
        if setting != "auto":
            captured = FORMS[setting].captured and on_gpu and self.original.method.capturable
            return Choice(FORMS[setting]._replace(captured=captured), f"train.compile={setting}")
        if not on_gpu:
            return Choice(EAGER, "on a CPU no other form is faster")
        names = self.world.gather(torch.cuda.get_device_name(self.world.device))
        hardware = f"{len(names)} × {', '.join(sorted(set(names)))}, torch {torch.__version__}"
        if hardware in earlier:
            return Choice(FORMS[earlier[hardware]], "this run's trial chose that on this hardware")
        if steps_left < LEAST_STEPS:
            return Choice(EAGER, f"{steps_left} steps would not repay a trial of faster forms")
        choice = self._measure(steps_left)
        earlier[hardware] = next(name for name, form in FORMS.items() if form == choice.form)
        return choice

    def _measure(self, steps_left: int) -> Choice:
        eager = self._run(EAGER)
        seconds = {EAGER: max(self.world.gather(eager.seconds))}
        notes = [f"{1000 * seconds[EAGER]:.1f} ms a step eagerly"]
        for form in self._candidates(seconds, steps_left):
            outcomes = self.world.gather(self._try(form, eager))
            if faults := [each for each in outcomes if isinstance(each, str)]:
                notes.append(f"{form} it {faults[0]}")
            else:
                seconds[form] = max(map(float, outcomes))
                notes.append(f"{1000 * seconds[form]:.1f} ms {form}")
        gc.collect()
        torch.cuda.empty_cache()
        return Choice(min(seconds, key=seconds.__getitem__), f"a trial gave {'; '.join(notes)}")

    def _candidates(self, seconds: Mapping[StepForm, float], steps_left: int) -> Iterator[StepForm]:
        """`seconds` gains each form that has passed, before the next is asked for."""
        captured = StepForm(captured=True)
        if self.original.method.capturable:
            yield captured
        if min(seconds.values()) * steps_left >= LEAST_SECONDS_TO_FUSE:
            yield StepForm(fused=True, captured=captured in seconds)

    def _try(self, form: StepForm, eager: _Result) -> float | str:
        """The seconds that a step takes in this form, or what is wrong with it."""
        try:
            found = self._run(form)
            # cuDNN may sum in another order on each run. Fused kernels also round differently.
            scatter = self._run(EAGER, jitter=form.fused)
        except Exception as error:
            return f"failed ({first_line(error.__context__ or error)})"
        fault = disagreement(found.changes, eager.changes, scatter.changes, form.fused)
        return f"disagreed with the eager step ({fault})" if fault else found.seconds

    def _run(self, form: StepForm, jitter: bool = False) -> _Result:
        gc.collect()  # The last copy's graphs hold their memory until they are collected.
        # With the same draws in every run, one that a capture froze in a user's code will show.
        with seeded(0, self.world.device):
            step = self._copy(jitter)
            step.use(form)
            return self._take_steps(step)

    def _take_steps(self, step: TrainingStep) -> _Result:
        """Take steps from all over the run, so that any value that a capture froze shows.

        Each starts from the same weights, as attacks would amplify rounding from step to step.
        """
        alone = World(device=self.world.device)
        weights = [each.detach() for each in step.updater.gradients.parameters]
        first = [each.clone() for each in weights]
        moved = [torch.zeros_like(each) for each in weights]
        before = {key: each.clone() for key, each in step_state(step, alone).items()}
        owners = [step.method, *step.model.modules()]
        numbers, seconds = python_numbers(owners), []
        for number in self._step_numbers():
            torch.cuda.synchronize()
            started = time.perf_counter()
            step(number, self.batch)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
            torch._foreach_add_(moved, torch._foreach_sub(weights, first))
            torch._foreach_copy_(weights, first)
        changes = changes_by_part(before, step_state(step, alone), moved)
        now = python_numbers(owners)
        moves = [float(now.get(key, 0) - value) for key, value in numbers.items()]
        changes["Python numbers of the network or the method"] = torch.tensor(moves)
        timed = seconds[-len(seconds) // _ROUNDS * _TIMED_ROUNDS :]
        return _Result(sum(timed) / len(timed), changes)

    def _copy(self, jitter: bool) -> TrainingStep:
        alone, numbers = World(device=self.world.device), own_micro_batches(self.plan, self.world)
        model = copy.deepcopy(self.original.model)
        step = TrainingStep(model, self.plan, alone, self.precision, numbers)
        load_step_state(step, step_state(self.original, alone), alone)
        if scaler := step.updater.scaler.state_dict():
            scaler["scale"] = min(scaler["scale"], _LOSS_SCALE)
            step.updater.scaler.load_state_dict(scaler)
        if jitter:
            # By the precision's rounding error. Float32 convolutions use TF32, like fp16.
            error = max(torch.finfo(DTYPES[self.precision]).eps, torch.finfo(torch.float16).eps) / 2
            for weights in step.model.parameters():
                weights.detach().mul_(torch.empty_like(weights).uniform_(1 - error, 1 + error))
        step.on_failure = _raise
        return step

    def _step_numbers(self) -> Iterator[int]:
        """Steps that are spread over the run, at which this rank meets each threat in turn."""
        curriculum, total = self.original.curriculum, self.plan.cycle_ends[0]
        last = own_micro_batches(self.plan, self.world)[-1]
        for turn in range(_ROUNDS):
            later = range(int(total * (0.2 + 0.7 * turn / _ROUNDS)), total)
            for name in curriculum.threats:
                matches = (each for each in later if curriculum.threat_name(each, last) == name)
                yield next(matches, later.start)


def _raise(reason: str) -> None:
    raise RuntimeError(reason)
