"""A model that collapses under single-step training, to test attacks on.

`python -m benchmarks.collapsed DATA FILE.pt2` trains a ReLU network on cross-entropy after one ℓ1
step, with no random start and no curriculum, which overfits catastrophically, and exports it.
"""

from functools import partial
from pathlib import Path

import torch
import typer
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline.attacks.ascent import ascend
from pipeline.data.dataset import held_out_images, to_unit_range
from pipeline.data.loading.order import SampleOrder
from pipeline.data.opening import open_dataset
from pipeline.threats import make_threat

THREAT, CPU = make_threat("l1", 12), torch.device("cpu")
CLEAN_STEPS = 200


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in (
        (3, 16, 1),
        (16, 16, 1),
        (16, 32, 2),
        (32, 32, 1),
        (32, 64, 2),
        (64, 64, 2),
    ):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))


def main(data: Path, out: Path, epochs: int = 3) -> None:
    torch.manual_seed(0)
    dataset, model = open_dataset(data), network()
    model.to(memory_format=torch.channels_last)
    order = SampleOrder(0, dataset.description.sizes["train"], 128)
    steps = epochs * order.steps_per_epoch
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=steps)
    for step, (pixels, labels) in enumerate(order.batches(dataset, range(steps), slice(None), CPU)):
        images, attack_steps = to_unit_range(pixels), int(step >= CLEAN_STEPS)
        with torch.autocast("cpu", torch.bfloat16):
            attacked = ascend(
                model, images, images, THREAT, partial(cross_entropy, target=labels), attack_steps
            )
            loss = cross_entropy(model(attacked), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    model.eval().to(memory_format=torch.contiguous_format)
    images, labels = held_out_images(dataset, "validation", range(500), CPU)
    for count in (0, 1, 10):
        attacked = ascend(
            model, images, images, THREAT, partial(cross_entropy, target=labels), count
        )
        print(f"After {count} step(s): {(model(attacked).argmax(1) == labels).float().mean():.1%}")
    free_batch = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(model, (images[:2],), dynamic_shapes=free_batch), out)


if __name__ == "__main__":
    typer.run(main)
