"""Whether a run is worth compiling."""

import shutil

import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.config.catalog import MODELS
from pipeline.config.names import wide_resnet_size
from pipeline.config.recipe import Recipe
from pipeline.evaluation.metered import evaluating
from pipeline.models.classifier import Classifier
from pipeline.runtime.world import World

# On a CPU, compiling takes a minute or two and saves about 2% of a step. This much work for each
# thread is some three hours'.
_FLOPS_THAT_REPAY = 5e15


def forward_flops(model: Classifier) -> int:
    """For one image."""
    image = torch.zeros(1, *model.blueprint.image_shape, device=model.mean.device)
    with evaluating(model, image.device), FlopCounterMode(display=False) as counter:
        model(image)
    return counter.get_total_flops()


def compile_mode(model: Classifier, recipe: Recipe, total_steps: int, world: World) -> str:
    """`auto` leaves alone what has never been compiled here: GPUs, and others' networks."""
    train, name = recipe.train, recipe.model.name
    if train.compile != "auto":
        return train.compile
    is_ours = name in MODELS or wide_resnet_size(name)
    if world.device.type != "cpu" or not is_ours or recipe.method.name != "ncat":
        return "false"
    flops = total_steps * train.batch_size * recipe.method.cost.passes * forward_flops(model)
    repays = flops / (world.size * torch.get_num_threads()) > _FLOPS_THAT_REPAY
    return "true" if repays and shutil.which("g++") else "false"
