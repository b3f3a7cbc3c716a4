"""Which axes an operand of `matmul` has, as a pattern that holds whatever their sizes are.

A pattern lists the operand's axes, the last of which is the last of the whole. Each is a letter if
the operand has the whole axis, or 1 if it is broadcast: `bx1xn` has one row for each matrix.
"""

from gemmwatch.errors import CannotRun

Shape = tuple[int, ...]
WHOLE, NO_AXES = "", "none"


def shape_from(pattern: str, whole: Shape) -> Shape:
    if pattern == WHOLE:
        return whole
    axes = axes_of(pattern)
    sizes = whole[len(whole) - len(axes) :]
    return tuple(1 if axis == "1" else size for axis, size in zip(axes, sizes, strict=True))


def pattern_of(shape: Shape, whole: Shape, letters: str) -> str:
    """The pattern of a shape that broadcasts to `whole`, whose axes have these letters."""
    if shape == whole:
        return WHOLE
    first = len(whole) - len(shape)
    axes = zip(shape, whole[first:], letters[first:], strict=True)
    return "x".join(letter if size == full else "1" for size, full, letter in axes) or NO_AXES


def axes_of(pattern: str) -> list[str]:
    return [] if pattern == NO_AXES else pattern.split("x")


def require_pattern(name: str, pattern: str, letters: str) -> None:
    if pattern == WHOLE:
        return
    axes = axes_of(pattern)
    pairs = zip(reversed(axes), reversed(letters), strict=False)
    if len(axes) > len(letters) or any(axis not in ("1", letter) for axis, letter in pairs):
        whole = "x".join(letters)
        choices = f"the last axes of {whole}, any of them as 1, or " if letters else ""
        raise CannotRun(f"{name} should be {choices}{NO_AXES}, not {pattern!r}")


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
