"""What the simulated machine has, and how it fails."""

from dataclasses import dataclass

VARIABLE = "SIMULATED_HARDWARE"


@dataclass
class Hardware:
    gpus: int = 2
    capability: int = 90  # An H100. A T4, which has no bf16, is 75, and a V100 is 70.
    driver: int = 13000  # The newest CUDA that the driver supports: 12040 is 12.4.
    busy_gpu: int = -1  # A GPU in exclusive mode that another process holds.
    deterministic: bool = True  # If not, convolutions' gradients round differently at each call.
    capture: str = "works"  # Or "raises", or "wrong", under which replays give wrong values.
    faulty_gpu: int = -1  # The one GPU whose captures fail. By default all of them do.
    # Triton's kernels cannot run. What torch.compile is given runs as it is ("skips"), is traced
    # by Dynamo and AOTAutograd and then runs unfused ("traces"), or fails to compile ("raises").
    compiler: str = "skips"
