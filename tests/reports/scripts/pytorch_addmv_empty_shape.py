"""A matrix of three rows gives a vector of three elements, even with nothing to sum."""

import torch

y = torch.addmv(torch.tensor(1.0), torch.ones(3, 0), torch.ones(0))
assert y.tolist() == [1, 1, 1], f"got {y!r}"
