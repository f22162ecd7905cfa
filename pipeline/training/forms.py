"""The forms in which a training step can run."""

from typing import NamedTuple


class StepForm(NamedTuple):
    """Whether Inductor fuses the step's kernels, and whether it replays as a CUDA graph."""

    fused: bool = False
    captured: bool = False

    def __str__(self) -> str:
        if self.captured:
            return "as a fused CUDA graph" if self.fused else "as a CUDA graph"
        return "fused by Inductor" if self.fused else "eagerly"


EAGER = StepForm()
# By their values of `train.compile`.
FORMS = {
    "false": EAGER,
    "capture": StepForm(captured=True),
    "true": StepForm(fused=True),
    "graphs": StepForm(fused=True, captured=True),
}
