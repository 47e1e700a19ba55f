"""The eight flips and rotations of a picture."""

from itertools import product

#: For an N×C×H×W batch: whether to transpose, and which axes to flip. The first changes nothing.
#: Their order is part of what a training run computes.
VIEWS = list(product((False, True), ((), (2,), (3,), (2, 3))))
