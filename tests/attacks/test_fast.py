from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pipeline.attacks import batches
from pipeline.attacks.batches import batch_shapes, in_batches, in_bf16_if_faithful
from pipeline.attacks.fast import fast_attack, quick_attack
from pipeline.evaluation.metered import evaluating
from pipeline.evaluation.verifier import Verifier
from pipeline.threats import make_threat
from tests.simulated_gpu import simulated
from tests.support import Wrapped, linear_problem


def survivors(model, images, labels, threat, attack=fast_attack, batch_size=64):
    with evaluating(model, images.device) as metered:
        verifier = Verifier(metered, images, labels, batch_size)
        return verifier.attack(attack, threat, verifier.clean())[0]


def truly_robust(model, images, labels, threat):
    """For a linear model, by the steepest step towards every class."""
    weights = model[1].weight.detach()
    worst = (threat.steepest(images, (row - weights[labels]).view_as(images)) for row in weights)
    return torch.stack([model(each).argmax(1) == labels for each in worst]).all(0)


@pytest.fixture
def with_bf16(monkeypatch):
    monkeypatch.setattr(batches, "fast_precisions", lambda device: ["bf16", "fp32"])


@pytest.mark.parametrize("attack", [fast_attack, quick_attack])
@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.3), ("l2", 1.5), ("l1", 5)])
def test_slopes_behind_a_threshold_are_found(attack, norm, radius):
    """Like MNIST models, this one ignores faint pixels. Several bright ones change its mind."""
    layer, images = nn.Linear(64, 2), torch.zeros(16, 1, 8, 8)
    threshold, needed = {"linf": (0.28, 0.45), "l2": (0.2, 2.2), "l1": (0.3, 2.8)}[norm]
    layer.weight.data = torch.stack([torch.zeros(64), (torch.arange(64) < 24) * 2.0 - 1])
    layer.bias.data = torch.tensor([needed, 0.0])
    model = Wrapped(nn.Sequential(nn.Flatten(), layer), before=lambda x: (x - threshold).relu())
    labels = torch.zeros(16, dtype=torch.long)
    assert not survivors(model, images, labels, make_threat(norm, radius), attack).any()


def test_a_model_with_no_gradient_is_broken_by_random_search():
    (model, images, labels), threat = linear_problem(2, count=24, side=3), make_threat("linf", 0.04)
    exact = truly_robust(model, images, labels, threat)
    assert 4 < exact.sum() < 20
    assert survivors(Wrapped(model, before=torch.detach), images, labels, threat).equal(exact)


def test_a_class_with_a_low_logit_but_a_steep_slope_is_a_target():
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(4, 16)), torch.full((4, 1, 2, 2), 0.5)
    model[1].weight.data.zero_()[15] = 50
    model[1].bias.data = -torch.arange(16.0) - model[1].weight.data.sum(1) / 2
    labels = torch.zeros(4, dtype=torch.long)
    assert not survivors(model, images, labels, make_threat("linf", 0.08)).any()


@given(st.integers(1, 700), st.integers(1, 300))
def test_batches_have_fixed_shapes_and_hold_every_row_in_order(count, batch_size):
    parts = list(in_batches(torch.arange(count), batch_size))
    assert {len(part) for part in parts} <= set(batch_shapes(batch_size))
    rows = torch.cat(parts)
    assert rows[:count].tolist() == list(range(count))
    assert len(rows) <= 4 / 3 * count + 4


def test_spare_rows_save_the_calls_of_small_batches():
    def sizes(spare):
        return [len(part) for part in in_batches(torch.arange(332), 250, spare)]

    assert (sizes(0), sizes(62)) == ([250, 64, 16, 2], [250, 128])


def test_a_large_pool_takes_few_calls_of_few_shapes():
    (model, images, labels), sizes = linear_problem(10, count=2000, side=4), Counter()
    counted = Wrapped(model, before=lambda batch: sizes.update([len(batch)]) or batch)
    with evaluating(counted, images.device) as metered:
        fast_attack(metered, images, labels, make_threat("linf", 0.01), 0, 250)
    assert set(sizes) <= {2, 4, 8, 16, 32, 64, 128, 250}
    assert sizes.total() < 250
    assert 128 * sizes[128] + 250 * sizes[250] > 2 * sum(size * sizes[size] for size in range(128))


def test_a_mistake_that_only_bf16_makes_is_no_find(with_bf16):
    """The rounding here raises the wrong class, but only away from the clean images."""
    (model, images, labels), threat = linear_problem(2, count=24), make_threat("linf", 0.01)
    images, labels, precisions = images[labels == 0], labels[labels == 0], set()

    def rounding(points):
        precisions.add(is_rough := torch.is_autocast_enabled("cpu"))
        has_moved = (points[:, None] - images).flatten(2).abs().amax(2).amin(1) > 0
        return model(points) + (is_rough & has_moved)[:, None] * torch.tensor([0, 100])

    attacked = fast_attack(rounding, images, labels, threat, 0, 64)
    assert precisions == {False, True}
    assert (model(attacked).argmax(1) == labels).equal(truly_robust(model, images, labels, threat))


def refuses_bf16(logits):
    if logits.dtype != torch.float32:
        raise RuntimeError("expected float32")
    return logits


@pytest.mark.parametrize("after", [refuses_bf16, lambda logits: logits + 1e4])
def test_a_model_that_bf16_breaks_is_searched_in_float32(with_bf16, after):
    model, images, labels = linear_problem(10, count=4)
    assert in_bf16_if_faithful(model, images, labels) is not model
    fragile = Wrapped(model, after=after)
    assert in_bf16_if_faithful(fragile, images, labels) is fragile


def test_a_model_may_allow_one_backward_pass_for_each_forward():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(context, points):
            context.is_used = False
            return points.clone()

        @staticmethod
        def backward(context, gradient):
            if context.is_used:
                raise RuntimeError("its buffers are freed")
            context.is_used = True
            return gradient

    (model, images, labels), threat = linear_problem(10, count=16), make_threat("l2", 0.12)
    found = survivors(Wrapped(model, before=Once.apply), images, labels, threat)
    assert found.equal(truly_robust(model, images, labels, threat))


@simulated()
def test_a_gpu_replays_most_steps_and_counts_the_passes_that_it_would_without_graphs():
    from tests.simulated_gpu.runtime import counting

    model, images, labels = linear_problem(3, count=8, side=3)
    threat, on_gpu = make_threat("l1", 0.4), (images.cuda(), labels.cuda())
    exact, model = truly_robust(model, images, labels, threat), model.cuda()
    # Reading a value makes the host wait, so this one cannot be captured.
    waiting = Wrapped(model, before=lambda points: points + 0 * points.sum().item())
    results = []
    for each in (model, waiting):
        with evaluating(each, on_gpu[0].device) as metered, counting() as counts:
            attacked = fast_attack(metered, *on_gpu, threat, 0, 8)
        assert (model(attacked).argmax(1).cpu() == labels).equal(exact)
        results.append((counts.replays, metered.passes))
    (replays, passes), (no_replays, eager_passes) = results
    assert replays > 80 and no_replays == 0
    # They differ by one check of each graph, and by the steps before the capture that failed.
    assert abs(eager_passes.forward - passes.forward) <= 4 * 8 < passes.forward / 10
    assert abs(eager_passes.backward - passes.backward) <= 4 * 8


@simulated(capture="wrong")
def test_a_graph_that_replays_wrongly_is_dropped():
    from tests.simulated_gpu.runtime import counting

    model, images, labels = linear_problem(3, count=8, side=3)
    with counting() as counts:
        survivors(model.cuda(), images.cuda(), labels.cuda(), make_threat("linf", 0.02))
    # With sound graphs, it replays over a hundred steps.
    assert 0 < counts.replays < 40
