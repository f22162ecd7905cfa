"""The optimiser and its schedule: fused SGD, with Muon for the hidden matrices if asked."""

from typing import Any

import torch
from torch import Tensor, nn

from pipeline.config.recipe import TrainSettings

# Of the usual five. On a small network, three already take an eighth of a training step.
NEWTON_SCHULZ_STEPS = 3


class Optimizer:
    """One optimiser to the loss scaler, so that an fp16 overflow skips every parameter."""

    def __init__(self, model: nn.Module, train: TrainSettings, total_steps: int) -> None:
        self._train, self._total_steps = train, total_steps
        self._parameters: dict[str, Tensor] = {
            name: value for name, value in model.named_parameters() if value.requires_grad
        }
        matrices = [name for name, value in self._parameters.items() if value.dim() in (2, 4)]
        # As Muon's authors advise, the first and the last layer are left to the other optimiser.
        hidden = matrices[1:-1] if train.optimizer == "muon" else []
        self._matrices = {name: _as_matrix(self._parameters[name].detach()) for name in hidden}
        # Made now: fused SGD leaves them uninitialised if fp16 skips the first step.
        self.momenta = {name: torch.zeros_like(value) for name, value in self._parameters.items()}
        others = {name: value for name, value in self._parameters.items() if name not in hidden}

        self._sgd = torch.optim.SGD(
            others.values(), momentum=train.momentum, weight_decay=train.weight_decay, fused=True
        )
        for name, value in others.items():
            self._sgd.state[value]["momentum_buffer"] = self.momenta[name]
        self._muon: torch.optim.Optimizer | None = None
        if hidden:
            self._muon = torch.optim.Muon(
                self._matrices.values(),
                weight_decay=train.muon_decay,
                momentum=train.momentum,
                ns_steps=NEWTON_SCHULZ_STEPS,
            )
            for name, value in self._matrices.items():
                self._muon.state[value]["momentum_buffer"] = _as_matrix(self.momenta[name])

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self._parameters.values())}]

    def learning_rate(self, step: int) -> float:
        return self._train.learning_rate * self._share(step)

    def take_step(self, step: int, scaler: torch.amp.GradScaler) -> None:
        self._sgd.param_groups[0]["lr"] = self.learning_rate(step)
        if self._muon:
            self._muon.param_groups[0]["lr"] = self._train.muon_rate * self._share(step)
        # Fused SGD skips an overflow on the device. For Muon, the scaler asks from the host.
        scaler.step(self if self._muon else self._sgd)  # type: ignore[arg-type]
        scaler.update()
        for value in (*self._parameters.values(), *self._matrices.values()):
            value.grad = None

    def step(self) -> None:
        assert self._muon
        for name, matrix in self._matrices.items():
            gradient = self._parameters[name].grad
            matrix.grad = None if gradient is None else _as_matrix(gradient)
        self._sgd.step()
        self._muon.step()

    def _share(self, step: int) -> float:
        """Up in a line over the warm-up, then down in a line to zero."""
        done, warmup = (step + 0.5) / self._total_steps, self._train.warmup
        return done / warmup if done < warmup else (1 - done) / (1 - warmup)


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view with one row for each output, and its columns as they lie in memory."""
    return (tensor if tensor.is_contiguous() else tensor.movedim(1, -1)).view(len(tensor), -1)
