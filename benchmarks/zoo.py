"""Unlike models to test attacks on, each trained for a minute or two on one core.

`python -m benchmarks.zoo NAME DATA FILE.pt2` trains one on single-step attacks and exports it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import typer
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline.attacks.ascent import ascend
from pipeline.data.dataset import Dataset, to_unit_range
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.models.resnet import small_resnet
from pipeline.threats import Threat, make_threat

CLEAN_STEPS = 200


def relu_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    widths = (3, 16, 16, 32, 32, 64, 64)
    for inputs, outputs, stride in zip(widths, widths[1:], (1, 1, 2, 1, 2, 2), strict=False):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, classes))


def pooling_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 32, 2), (32, 64, 1), (64, 128, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(outputs), nn.GELU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, classes))


@dataclass(frozen=True)
class Member:
    """A network, and the threats that its training steps take in turn."""

    network: Callable[[int], nn.Module]
    threats: tuple[Threat, ...]
    epochs: int = 3


ZOO = {
    # With no random start and no curriculum, this one overfits catastrophically.
    "collapsed": Member(relu_network, (make_threat("l1", 12),)),
    # At 1.25 times the usual radii, with no clean pass and no regulariser.
    "five-pass": Member(
        small_resnet, (*[make_threat("linf", 10 / 255)] * 2, make_threat("l1", 15))
    ),
    "hundred": Member(pooling_network, (make_threat("linf", 4 / 255),)),  # for CIFAR-100
}


def train(member: Member, dataset: Dataset) -> nn.Module:
    torch.manual_seed(0)
    model = member.network(len(dataset.description.classes))
    model.to(memory_format=torch.channels_last)
    order = SampleOrder(0, dataset.description.sizes["train"], 128)
    steps = range(member.epochs * order.steps_per_epoch)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=len(steps))
    batches = order.batches(dataset, steps, slice(None), torch.device("cpu"))
    for step, (pixels, labels) in enumerate(batches):
        images, loss_of = to_unit_range(pixels), partial(cross_entropy, target=labels)
        threat = member.threats[step % len(member.threats)]
        with torch.autocast("cpu", torch.bfloat16):
            attacked = ascend(model, images, images, threat, loss_of, int(step >= CLEAN_STEPS))
            loss = loss_of(model(attacked))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval().to(memory_format=torch.contiguous_format)


def main(name: str, data: Path, out: Path) -> None:
    dataset = open_dataset(data)
    model, example = train(ZOO[name], dataset), torch.rand(2, *dataset.description.image_shape)
    free_batch = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=free_batch), out)


if __name__ == "__main__":
    typer.run(main)
