"""The nuclear norm from matrix products alone.

An SVD has no half-precision form, makes a GPU wait for the host, and has a gradient that is not
zero at the zero matrix. But ‖A‖* is the inner product of A with its polar factor, which is also
its gradient, and the Newton–Schulz iteration finds that factor.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

# Each step maps a singular value s to a·s + b·s³ + c·s⁵. The first eight lift small values fast,
# and the last four converge on 1.
_STEPS = 8 * [(3.4445, -4.775, 2.0315)] + 4 * [(1.875, -1.25, 0.375)]


def mean_nuclear_norm(rows: Tensor, group_size: int) -> Tensor:
    """The nuclear norms of consecutive groups of rows, summed, and divided by the row count.

    The mean over one large matrix would fall as 1/√rows, and so tie λ to the batch size.
    """
    count, columns = rows.shape
    group_size = min(group_size, count)
    # Rows of zeros complete the last group, and add nothing to its norm.
    groups = pad(rows, (0, 0, 0, -count % group_size)).view(-1, group_size, columns)
    with torch.autocast("cuda" if rows.is_cuda else "cpu", enabled=False):
        return (groups * polar_factor(groups.detach())).sum() / count


def polar_factor(matrices: Tensor) -> Tensor:
    """U·Vᵀ for each matrix U·S·Vᵀ of a batch."""
    if matrices.shape[1] > matrices.shape[2]:
        return polar_factor(matrices.mT).mT
    size = torch.linalg.matrix_norm(matrices, keepdim=True)
    factor = matrices / size.clamp(min=torch.finfo(matrices.dtype).tiny ** 0.5)
    for a, b, c in _STEPS:
        gram = factor @ factor.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor = torch.baddbmm(factor, polynomial, factor, beta=a)
    return factor
