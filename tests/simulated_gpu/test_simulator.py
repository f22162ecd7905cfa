"""The simulator behaves as PyTorch's and CUDA's manuals say that a GPU does."""

import copy
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn

from pipeline.runtime.world import joined_world
from tests.simulated_gpu import call, simulated


def captured(work, **options):
    """The graph and what the work returned. The warm-up is left to the caller."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph, **{"stream": torch.cuda.Stream()} | options):
            return graph, work()
    finally:
        torch.cuda.set_stream(stream)  # PyTorch leaves its own in place if the capture fails.


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)]
    return nn.Sequential(*layers)


def values_are_the_cpus():
    images, on_cpu, on_gpu = torch.rand(5, 3, 4, 4), network(), network().cuda()
    on_cpu(images).square().sum().backward()
    on_gpu(images.cuda()).square().sum().backward()
    for expected, found in zip(on_cpu.parameters(), on_gpu.parameters(), strict=True):
        torch.testing.assert_close(found.grad.cpu(), expected.grad)
    with torch.inference_mode():
        torch.testing.assert_close(on_gpu(images.cuda()).cpu(), on_cpu(images))
    with pytest.raises(RuntimeError, match="same device"):
        images + images.cuda()


def a_capture_freezes_numbers_and_addresses_and_changes_nothing():
    total, step = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda")
    kept, scalar, number = step, torch.tensor(10.0), 100
    graph, doubled = captured(lambda: total.add_(step * scalar + number) * 2)
    assert total.tolist() == [0, 0]
    step, number = step * 7, 0
    scalar.zero_()
    kept.fill_(2)
    graph.replay()
    graph.replay()
    assert total.tolist() == [240, 240] and doubled.tolist() == [480, 480]


def graphs_that_share_a_pool_overwrite_each_other():
    ones = torch.ones(4, device="cuda")
    same = {"pool": torch.cuda.graph_pool_handle(), "stream": torch.cuda.Stream()}
    first, _ = captured(lambda: (ones * 5).sum(), **same)
    second, result = captured(lambda: ones * 2, **same)
    second.replay()
    first.replay()
    assert result.tolist() == [5] * 4


def a_capture_refuses_what_needs_the_host():
    values, pageable = torch.ones(4, device="cuda"), torch.ones(4)
    torch.backends.cudnn.benchmark = True
    forbidden = [
        lambda: values.sum().item(),
        lambda: values[values > 0],
        lambda: values.copy_(pageable, non_blocking=True),
        lambda: torch.tensor([1.0], device="cuda"),
        lambda: torch.conv2d(values.view(1, 1, 2, 2), values.view(1, 1, 2, 2)),  # No warm-up.
        lambda: torch.cuda.default_stream().wait_stream(torch.cuda.current_stream()),
        lambda: torch.cuda.Stream().wait_stream(torch.cuda.current_stream()),  # Never joined.
        torch.cuda.synchronize,
    ]
    for work in forbidden:
        with pytest.raises(RuntimeError, match=r"(?i)captur"):
            captured(work)
    pinned = pageable.pin_memory()
    graph, _ = captured(lambda: values.copy_(pinned, non_blocking=True))
    pinned.fill_(3)
    graph.replay()
    assert values.tolist() == [3] * 4


def only_the_global_mode_minds_other_threads():
    def query_in_a_thread():
        thread = threading.Thread(target=lambda: torch.cuda.default_stream().query())
        thread.start()
        thread.join()

    captured(query_in_a_thread, capture_error_mode="thread_local")
    with pytest.raises(RuntimeError, match="capture"):
        captured(query_in_a_thread)


def replays_draw_the_random_numbers_of_eager_calls():
    ones = torch.ones(64, device="cuda")

    def draw():
        return torch.stack([torch.dropout(ones, 0.5, True), torch.rand_like(ones)])

    graph, drawn = captured(draw)
    torch.cuda.manual_seed(1)
    expected = [draw(), draw()]
    assert not expected[0].equal(expected[1])
    torch.cuda.manual_seed(1)
    for each in expected:
        graph.replay()
        assert drawn.equal(each)


def replayed_training_equals_eager_training():
    optimizers = [
        lambda weights, rate: torch.optim.SGD(weights, rate, momentum=0.9, fused=True),
        lambda weights, rate: torch.optim.AdamW(weights, rate, fused=True, capturable=True),
    ]
    images = torch.rand(5, 3, 4, 4, device="cuda")

    def trained(make_optimizer, replays):
        model, scaler = network().cuda(), torch.amp.GradScaler(init_scale=4, growth_interval=2)
        optimizer = make_optimizer(model.parameters(), torch.tensor(0.1, device="cuda"))

        def step():
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = model(images).log_softmax(1)[:, 0].mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        step()
        optimizer.param_groups[0]["capturable"] = True
        later_step = captured(step)[0].replay if replays else step
        for _ in range(3):
            later_step()
        assert scaler.get_scale() == 16
        return copy.deepcopy(model.state_dict())

    for make in optimizers:
        torch.testing.assert_close(trained(make, True), trained(make, False), rtol=0, atol=0)


def faults_and_counts_are_as_asked():
    from tests.simulated_gpu.kernels import free_kernels
    from tests.simulated_gpu.runtime import counting, hardware

    ones = torch.ones(2, 2, device="cuda")
    ones @ ones
    hardware.capture = "raises"
    with pytest.raises(RuntimeError, match="capture"):
        captured(lambda: ones @ ones)
    hardware.capture = "wrong"
    graph, product = captured(lambda: ones @ ones)
    hardware.capture = "works"
    with counting() as counts:
        graph.replay()
        assert (product + 1).sum().item() == 14
    assert (counts.replays, counts.waits, counts.operations) == (1, 1, {"add": 1, "sum": 1})
    with free_kernels(), counting() as counts:
        ones.add_(ones @ ones)
    assert counts.launches == 2 and ones.sum().item() == 4


@simulated()
def test_one_gpu_keeps_cudas_rules():
    """These share a process, as starting one takes longer than all of them."""
    values_are_the_cpus()
    a_capture_freezes_numbers_and_addresses_and_changes_nothing()
    graphs_that_share_a_pool_overwrite_each_other()
    replays_draw_the_random_numbers_of_eager_calls()
    replayed_training_equals_eager_training()
    a_capture_refuses_what_needs_the_host()
    only_the_global_mode_minds_other_threads()
    faults_and_counts_are_as_asked()


def sum_over_ranks():
    from tests.simulated_gpu.runtime import contexts, counting

    with joined_world() as world:
        value = torch.full((2,), world.rank + 1.0, device=world.device)
        with counting() as counts:
            dist.all_reduce(value)
        with pytest.raises(RuntimeError, match="cannot be captured"):
            captured(lambda: dist.all_reduce(value))
        return value.tolist(), counts.waits, contexts()


def test_two_ranks_exchange_outside_graphs_and_keep_to_their_own_gpus():
    assert call(sum_over_ranks, ranks=2) == [([3, 3], 0, [0]), ([3, 3], 0, [1])]
