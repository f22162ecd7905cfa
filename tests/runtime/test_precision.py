from pathlib import Path

import pytest
import torch

from pipeline.runtime.precision import choose_precision, exact_float32
from pipeline.runtime.world import World


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_auto_takes_bf16_only_where_the_processor_has_it():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    expected = "bf16" if flags & {"avx512_bf16", "amx_bf16"} else "fp32"
    assert choose_precision("auto", World()) == expected


def test_exact_float32_turns_off_autocast_and_tf32_for_a_while():
    operations = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast("cpu", torch.bfloat16), exact_float32(torch.device("cpu")):
            assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
            assert [operation.fp32_precision for operation in operations] == ["ieee", "ieee"]
        assert [operation.fp32_precision for operation in operations] == ["tf32", "tf32"]
    finally:
        torch.set_float32_matmul_precision("highest")
