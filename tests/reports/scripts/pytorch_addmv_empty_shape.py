"""A matrix of no rows gives a vector of no elements, as it does in mv."""

import torch

y = torch.addmv(torch.tensor(1.0), torch.ones(0, 3), torch.ones(3))
assert y.shape == (0,), f"got {y!r}"
