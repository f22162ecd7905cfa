"""Where a run's figures go, besides `metrics.jsonl`. These modules import no torch."""

from pipeline.config.components import Registry
from pipeline.loggers.base import Logger
from pipeline.loggers.tensorboard import TensorBoard

LOGGERS: Registry[Logger] = Registry("logger", Logger, {"tensorboard": TensorBoard})
