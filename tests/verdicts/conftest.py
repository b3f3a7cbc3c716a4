from builds.conftest import catalogue, gemmwatch, index, refused  # noqa: F401
from reliability.conftest import stored  # noqa: F401
