"""Operations without weights that our own networks share."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad


def blur(images: Tensor) -> Tensor:
    """The mean of every 2×2 patch. Slices are several times faster on a CPU than pooling is."""
    rows = images[:, :, 1:] + images[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def blur_colour(images: Tensor) -> Tensor:
    """Each pixel keeps its brightness, and takes the mean colour of its four diagonal neighbours.

    With `blur` after it, that averages colour over 4×4 pixels, and brightness over 2×2.
    """
    padded = pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[:, :, 2:] + padded[:, :, :-2]
    neighbours = (rows[..., 2:] + rows[..., :-2]) / 4
    return neighbours + (images - neighbours).mean(1, keepdim=True)


def on_grid(features: Tensor, size: int) -> Tensor:
    """The features, averaged over the cells of a square grid."""
    # Pooling to the same size is slow, and does nothing.
    return features if features.shape[2:] == (size, size) else adaptive_avg_pool2d(features, size)
