"""The values that a case's options can take."""

from gemmwatch.words import Word


class Grad(Word):
    """Which operands get a gradient; `w` includes the bias, or an affine w's scales and biases."""

    ALL = "all"
    NONE = "none"
    X = "x"
    W = "w"


class Pass(Word):
    FORWARD = "forward"
    BACKWARD = "backward"


class Recipe(Word):
    """How `linear` quantises inside, as `te.Linear` does."""

    NONE = "none"
    NVFP4 = "nvfp4"
    """Every operand is rounded to nearest, in blocks along its product's contraction."""
    NVFP4_DEFAULT = "nvfp4_default"
    """As TransformerEngine trains: w has one scale per 16x16 tile, dy is rounded stochastically,
    and both operands of dw first go through a 16-point Hadamard transform."""
    FP8 = "fp8"
    """One scale for each tensor, from its present amax. dy is E5M2, and the rest E4M3."""
    FP8_DELAYED = "fp8_delayed"
    """The same, but from the amaxes of earlier calls."""
    FP8_BLOCK = "fp8_block"
    """E4M3 under powers of two, one for each 128x128 values of w and each 128 of x or dy."""
    MXFP8 = "mxfp8"


class ModeName(Word):
    """How the library is told to run a kernel."""

    EAGER = "eager"
    COMPILE = "compile"
    AUTOTUNE = "autotune"
    """Compiled, with the compiler free to choose among its own GEMM templates."""
    GRAPH = "graph"
    """Captured once, and replayed on new values."""
    AUTOCAST = "autocast"


class Form(Word):
    """Which product a grouped kernel is called for directly."""

    FORWARD = "forward"
    WGRAD = "wgrad"


class Entry(Word):
    """How a grouped product, or one with a quantised w, is called."""

    PLAIN = "plain"
    DGRAD = "dgrad"
    """dx from dy and a quantised w, whose blocks then lie across the contraction."""
    BATCHED = "batched"
    """Groups of one size, as one batched product."""
    BROADCAST = "broadcast"
    """The same, but each group is two entries, over which its w is broadcast."""
    TRANSPOSED = "transposed"
    """yᵀ = w·xᵀ, in which the groups split the columns."""
    WGRAD_BACKWARD = "wgrad_backward"
    """dw, and then its own gradients for a cotangent w: that of x is dx, and that of dy is y."""


class Parallel(Word):
    """Which axis of a layer is split over its ranks, in Megatron's words."""

    NONE = "none"
    COLUMN = "column"
    """Each rank has a share of n, and the ranks' parts of dx are added."""
    ROW = "row"
    """Each rank has a share of k, and the ranks' parts of y are added."""


class Operands(Word):
    """Which operands of a product are quantised."""

    NONE = ""
    W = "w"
    XW = "xw"
