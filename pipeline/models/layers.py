"""Operations without weights that our own networks share."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


def blur(images: Tensor) -> Tensor:
    """The mean of every 2×2 patch. Slices are several times faster on a CPU than pooling is."""
    rows = images[:, :, 1:] + images[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def on_grid(features: Tensor, size: int) -> Tensor:
    """The features, averaged over the cells of a square grid."""
    # Pooling to the same size is slow, and does nothing.
    return features if features.shape[2:] == (size, size) else adaptive_avg_pool2d(features, size)
