"""F.linear's documentation allows a weight of (in_features) with a bias of ()."""

import torch
import torch.nn.functional as F

x, w, b = torch.ones(2, 3), torch.ones(3), torch.tensor(1.0)
assert F.linear(x[None], w, b).tolist() == [[4, 4]]
assert F.linear(x, w, b).tolist() == [4, 4]
