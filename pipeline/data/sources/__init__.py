"""The sources that `prepare` reads, one to a file. Looking one up does not import torch."""

from pipeline.config.components import Registry
from pipeline.data.sources.arrays import Arrays
from pipeline.data.sources.base import Source
from pipeline.data.sources.cifar import Cifar10, Cifar100
from pipeline.data.sources.folder import Folder
from pipeline.data.sources.hub import Hub
from pipeline.data.sources.imagenet import ImageNet100
from pipeline.data.sources.mnist import FashionMnist, Mnist
from pipeline.data.sources.svhn import Svhn
from pipeline.data.sources.tiny_imagenet import TinyImageNet

_BUILT_IN = (
    Cifar10,
    Cifar100,
    Svhn,
    Mnist,
    FashionMnist,
    TinyImageNet,
    ImageNet100,
    Folder,
    Arrays,
    Hub,
)
SOURCES = Registry[Source]("source", Source, {kind.name: kind for kind in _BUILT_IN})
