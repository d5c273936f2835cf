"""The weighted share of the predictive draws that fall in each class."""

import numpy as np

from polars_loo.kernels.jit import Floats, kernel, readonly


@kernel
def _add_shares(y_rep: Floats, weights: Floats, codes: Floats, out: Floats) -> None:
    for row in range(len(y_rep)):
        for draw in range(y_rep.shape[1]):
            place = np.searchsorted(codes, y_rep[row, draw])
            if place < len(codes) and codes[place] == y_rep[row, draw]:
                out[place, row] += weights[row, draw]


def class_shares(y_rep: Floats, weights: Floats, codes: Floats) -> Floats:
    """Classes × observations, for sorted `codes`."""
    out = np.zeros((len(codes), len(y_rep)))
    _add_shares(readonly(y_rep), weights, readonly(codes), out)
    return out
