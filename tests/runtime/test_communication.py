import pytest
from torch.distributed import DistBackendError

from pipeline.errors import LostContact, PipelineError
from pipeline.runtime.faults import communication_errors_explained, out_of_memory_explained
from tests.support import run, words


def nccl_error(kind, cause):
    return DistBackendError(
        f"NCCL error in: NCCLUtils.cpp:94, unhandled error, NCCL version 2.30.7\n"
        f"{kind}: A call failed.\nLast error:\n{cause}\n"
        "Exception raised from create at NCCLUtils.cpp:94 (most recent call first):\nframe #0"
    )


@pytest.mark.parametrize(
    ("kind", "cause", "way_out"),
    [
        ("ncclSystemError", "Cannot create /dev/shm/nccl-x (size 9637888)", "NCCL_SHM_DISABLE"),
        ("ncclInternalError", "Bootstrap : no socket interface found", "NCCL_SOCKET_IFNAME"),
        ("ncclInvalidUsage", "Duplicate GPU detected : rank 0 and rank 1", "NCCL_DEBUG"),
        ("ncclUnhandledCudaError", "Cuda failure 2 'out of memory'", "Use less"),
        ("ncclRemoteError", "Connection closed by remote peer node1", "Lost contact"),
    ],
)
def test_an_nccl_error_keeps_its_cause_and_blames_another_rank_only_if_one_is_gone(
    kind, cause, way_out
):
    with (
        pytest.raises(PipelineError) as caught,
        communication_errors_explained(),
        out_of_memory_explained("Use less."),
    ):
        raise nccl_error(kind, cause)
    assert cause in str(caught.value) and way_out in str(caught.value)
    assert "frame #0" not in str(caught.value)
    assert isinstance(caught.value, LostContact) == (kind == "ncclRemoteError")


def test_an_interface_that_does_not_exist_is_named(source, tmp_path):
    printed = run(*words(source, tmp_path), ranks=2, env={"GLOO_SOCKET_IFNAME": "ib9"}, status=1)
    (message, *_) = (line for line in printed.splitlines() if line.startswith("Error: "))
    assert "ib9" in message and "GLOO_SOCKET_IFNAME" in message and "Lost contact" not in message
