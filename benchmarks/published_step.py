"""The NCAT step in the form in which NuAT's was published: our baseline for speed.

Float32 in the default memory layout, a second clean pass inside the attack, a full `backward()`
for the attack, an SVD for the nuclear norm, a full sort for ℓ1, and the EMA as a Python loop.
As in NuAT's script, the attack has the nuclear term on every other step. Those steps take 12 passes
and the others 10, so time an even number of them.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.config.recipe import Recipe


class PublishedStep:
    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self._model = model.to(memory_format=torch.contiguous_format)
        self._recipe, self._average = recipe, copy.deepcopy(model.state_dict())
        train = recipe.train
        self._optimizer = torch.optim.SGD(
            model.parameters(), train.learning_rate, train.momentum, weight_decay=train.weight_decay
        )

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> None:
        model, settings = self._model, self._recipe.method.settings
        model.eval()
        noise = (settings["noise"] * torch.randn_like(images).sign()).requires_grad_()
        clean, noisy = model(images), model(images + noise)
        error = cross_entropy(noisy, labels)
        (error + self._drift(noisy, clean) if step % 2 else error).backward()
        assert noise.grad is not None
        norm = settings["threats"][step % len(settings["threats"])]
        move = _l1_move if norm == "l1" else _linf_move
        attacked = images + move(images, noise.detach(), noise.grad, self._recipe.radii[norm])

        model.train()
        self._optimizer.zero_grad()
        attacked_logits, clean = model(attacked.clamp(0, 1)), model(images)
        (cross_entropy(clean, labels) + self._drift(attacked_logits, clean)).backward()
        self._optimizer.step()
        for name, value in model.state_dict().items():
            self._average[name] = 0.9998 * self._average[name] + 0.0002 * value

    def _drift(self, logits: Tensor, clean: Tensor) -> Tensor:
        weight = self._recipe.method.settings["weight"]
        return weight * torch.linalg.matrix_norm(logits - clean, "nuc") / len(clean)


def _linf_move(images: Tensor, noise: Tensor, gradient: Tensor, radius: float) -> Tensor:
    return (noise + radius * gradient.sign()).clamp(-radius, radius)


def _l1_move(images: Tensor, noise: Tensor, gradient: Tensor, radius: float) -> Tensor:
    order = gradient.flatten(1).abs().argsort(descending=True)
    full = torch.where(gradient >= 0, 1 - images, -images).flatten(1).gather(1, order)
    left = (radius - full.abs().cumsum(1) + full.abs()).clamp(min=0)
    return torch.zeros_like(full).scatter(1, order, full.clamp(-left, left)).view_as(images)
