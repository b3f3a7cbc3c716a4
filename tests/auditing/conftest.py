import warnings

import pytest


@pytest.fixture
def plant():
    """`plant(op, damage)` registers a CPU kernel that passes the right result through `damage`."""
    import torch

    library = torch.library.Library("aten", "IMPL")

    def register(op, damage):
        right = torch.library.get_kernel(f"aten::{op}", "CPU")

        def wrong(keys, *args, **kwargs):
            result = right.call_boxed(keys, *args, **kwargs)
            damage(result, *args)
            return result

        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            library.impl(op, wrong, "CPU", with_keyset=True)

    yield register
    library._destroy()
