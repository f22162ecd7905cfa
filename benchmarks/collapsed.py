"""A model that collapses under single-step training, to test attacks on.

`python -m benchmarks.collapsed DATA FILE.pt2` trains a ReLU network with FGSM at 16/255 and no
random start, the usual way to get catastrophic overfitting, and exports it.
"""

from functools import partial
from pathlib import Path

import torch
import typer
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline.attacks.ascent import ascend
from pipeline.data.dataset import held_out_images, to_unit_range
from pipeline.data.opening import open_dataset
from pipeline.data.order import SampleOrder
from pipeline.threats import make_threat

THREAT, CPU = make_threat("linf", 16 / 255), torch.device("cpu")


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2), (64, 64, 2)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))


def main(data: Path, out: Path, epochs: int = 5) -> None:
    torch.manual_seed(0)
    dataset, model = open_dataset(data), network()
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    order = SampleOrder(0, dataset.description.sizes["train"], 128)
    steps = epochs * order.steps_per_epoch
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=steps)
    for pixels, labels in order.batches(dataset, range(steps), slice(None), CPU):
        images = to_unit_range(pixels)
        with torch.autocast("cpu", torch.bfloat16):
            attacked = ascend(
                model, images, images, THREAT, partial(cross_entropy, target=labels), 1
            )
            loss = cross_entropy(model(attacked), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    model.eval()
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
