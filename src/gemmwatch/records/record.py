"""What a case gave on one build and machine."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from gemmwatch.ops.probe import ProbeKind
from gemmwatch.stats.ratios import Speed
from gemmwatch.words import Word


class Status(Word):
    OK = "ok"
    WRONG = "wrong"
    CRASHED = "crashed"
    UNSUPPORTED = "unsupported"


class Kind(Word):
    STRUCTURE = "structure"
    """Terms are missing, misplaced or invented, or the result changes from call to call."""
    PRECISION = "precision"
    """Small integers come out right, but other values lose more than the contract allows."""


class Claim(Word):
    """What must hold of an output or an input, and did not."""

    VALUES = "values"
    FORM = "shape and dtype"
    KEPT = "a later call leaves it alone"
    UNCHANGED = "the call leaves this input alone"


class CallPattern(Word):
    """How a call was made."""

    FRESH = "on fresh tensors"
    REPEATED = "repeated on the same tensors"
    GUARDED = "between NaN guard bands"
    UPDATED = "after an in-place update"
    BEFORE_BACKWARD = "before any backward pass"
    AFTER_BACKWARD = "after a backward pass"
    STRICT = "with reduced-precision reductions turned off"
    AVERAGED = "in the mean of many calls"
    FUSED = "when compiled with a pointwise op after it"
    RESHAPED = "after being compiled for another shape"


class Crash(Word):
    """How a crashed case ended."""

    RAISED = "raised"
    DIED = "died"
    """Its process was killed by a signal, or exited."""
    HUNG = "hung"


class Role(Word):
    """Why a case was measured."""

    CHECKED = "checked"
    TIMED = "timed"
    SWEEP = "sweep"
    SCAN = "scan"


class Depth(Word):
    """How closely a case was looked at."""

    FULL = "full"
    """Every probe, in every way of calling. Nothing less can find a case wrong."""
    SCAN = "scan"
    """One call on small integers."""
    NONE = "none"
    """The scan left it out, for lack of time or memory."""


Key = tuple[str, Role, str, str]


class Scale(Word):
    """The size of case that suits a device."""

    CPU = "cpu"
    LAPTOP = "laptop"
    SERVER = "server"


@dataclass(frozen=True)
class Deviation:
    """How far an output was off on one probe, in the worst of its calls."""

    probe: ProbeKind
    share: float = 0.0
    """The wrong elements, over those that were judged."""
    rms: float = 0.0
    """The RMS error over that of a correctly rounded result; 0 if the probe may overflow."""
    relative: float = 0.0
    """The error of the first wrong element over its right value; negative if it falls short."""
    worst: float = 0.0
    """The largest error in a product, over the typical size of its element's running total."""


@dataclass(frozen=True)
class Fault:
    """One wrong output of a case, as the first call that showed it had it."""

    output: str
    kind: Kind
    probe: ProbeKind
    way: CallPattern
    detail: str
    """How many elements, where they lie, and what one of them holds."""
    failed_calls: int
    calls: int
    wrong_elements: int = 0
    step: int = 0
    """The place of the case in its sequence, from 0."""
    map: str = ""
    """Where the wrong elements lie: at most 16 rows of at most 16 digits, joined by slashes.

    Each digit stands for an even share of the output, whose groups are stacked. It is 0 if no
    wrong element was found there, and otherwise the wrong ninths, rounded up.
    """
    claim: Claim = Claim.VALUES
    got_nan: bool = False
    """Whether the first wrong element is NaN, as poisoned memory is."""
    in_empty_groups: bool = False
    """Whether all the wrong elements belong to groups without rows."""
    deviations: tuple[Deviation, ...] = ()
    """The size of the lost precision on each probe that showed it."""
    ranks: tuple[int, ...] = ()
    """In a case with several, those whose shard or whose copy of the output is wrong."""


class Bottleneck(Word):
    """What would limit a perfect kernel on a case."""

    MEMORY = "memory"
    ARITHMETIC = "arithmetic"
    LAUNCH = "launch"


class Disturbance(Word):
    """Why a time says more about the machine than about the build."""

    BATTERY = "on battery power"
    THROTTLED = "the GPU was throttled"
    LOAD = "other programs took its cores"
    SLOWED = "the reference kernel was slow too"
    SCATTER = "its samples were far apart"


@dataclass(frozen=True)
class Timing:
    """Seconds per call: each sample is the mean of `number` calls."""

    samples: tuple[float, ...]
    number: int
    median: float
    low: float
    high: float
    """With `low`, the 95% confidence interval of the median."""
    cache: str
    tflops: float
    gb_per_s: float
    kernels: tuple[str, ...] = ()
    """The kernels that one call launches, where a profiler names them."""
    roofline: float | None = None
    """The share, from 0 to 1, of the speed that this device can reach on the case."""
    bottleneck: Bottleneck | None = None
    rates: dict[str, float] = field(default_factory=dict)
    """The device's rates on which the roofline rests, by name. Later runs reuse them."""
    reference: float = 0
    """The seconds that a fixed kernel took between the samples."""
    disturbed: Disturbance | None = None
    """A disturbed time is kept out of trends, and taken again by the next run."""


@dataclass(frozen=True)
class TimeRatio:
    """A case's time over that of another kernel, with its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, low: float, high: float) -> "TimeRatio":
        return cls(*(float(f"{each:.4g}") for each in (value, low, high)))

    def __str__(self) -> str:
        return f"{self.value:.3g}× ({self.low:.3g} to {self.high:.3g})"


@dataclass(frozen=True)
class Retest:
    """What `run` found when a time differed from its series, and it looked again."""

    build: str
    """The earlier build that the case was set against."""
    ratio: TimeRatio
    speed: Speed
    """`slower` and `faster` confirm a change, and `same` refutes one."""
    live: bool = True
    """False if that build could not run, so that new times were set against its recorded ones."""


@dataclass(frozen=True)
class Cliff:
    """A timed case that is more than twice as slow as an equivalent form."""

    equal: str
    """The other form's id."""
    how: str
    """How that form differs, in words."""
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Fingerprint:
    """What a case gave on its Gaussian inputs, which have the same bits on every machine."""

    inputs: str
    """The digest of the inputs. Fingerprints can be compared only where it is equal."""
    outputs: dict[str, str]
    """By name, a digest; for a GEMM also a space and a sample of the elements."""
    varying: tuple[str, ...] = ()
    """The outputs that had other bits in a second call."""


@dataclass(frozen=True)
class Batches:
    """How the bits of a batch's first row depend on its number of rows, M."""

    every: int
    """Each M up to this was tried; beyond it, powers of two and bisections between them."""
    largest: int
    changes: tuple[int, ...] = ()
    """Each M that gave other bits than M - 1."""


@dataclass(frozen=True)
class Record:
    id: str
    status: Status
    role: Role = Role.CHECKED
    sweep: str = ""
    """The sweep that the case is part of: its size and a digest of its ids, as in 412-9f3a1c."""
    depth: Depth = Depth.FULL
    workaround: str = ""
    """The name of the patch under which the case ran; empty for the stock kernel."""
    patch: str = ""
    """The digest of that patch's code."""
    bypassed: bool = False
    """Whether that patch has had no effect on any case so far in its worker."""
    reason: str = ""
    """Why the case crashed or is unsupported."""
    crash: Crash | None = None
    infra: bool = False
    """Whether the machine caused that, as by a kill or a lack of memory, and not the build."""
    stderr: str = ""
    faults: tuple[Fault, ...] = ()
    calls: int = 0
    errors: dict[str, float] = field(default_factory=dict)
    """By output, the RMS error on Gaussian inputs over that of a correctly rounded result."""
    repeatable: bool | None = None
    batch_invariant: bool | None = None
    batches: Batches | None = None
    fingerprint: Fingerprint | None = None
    emulated: bool = False
    timing: Timing | None = None
    retests: tuple[Retest, ...] = ()
    """Against the previous build, and against an older one if small steps may have added up."""
    cost: TimeRatio | None = None
    """Under a workaround, the paired ratio to the stock kernel, even if that is wrong."""
    cliff: Cliff | None = None
    alone: bool | None = None
    """Whether a failure also showed in a fresh worker; None if that was not tried."""
    after: tuple[str, ...] = ()
    """The cases that ran before a failure that did not show in a fresh worker."""

    @property
    def op(self) -> str:
        """The op of the case, or of the last case of a sequence."""
        return self.id.rpartition("/")[2].partition(":")[0]

    @property
    def key(self) -> Key:
        return self.id, self.role, self.sweep, self.workaround

    @property
    def failed(self) -> bool:
        return self.status in (Status.WRONG, Status.CRASHED)

    @property
    def uneventful(self) -> bool:
        """Whether the scan got no further with it than one call. The journal packs such records."""
        checked = self.depth is Depth.FULL and self.status is not Status.UNSUPPORTED
        return self.role is Role.SCAN and not checked

    @property
    def returned(self) -> bool:
        """Whether the kernel gave a result, right or not, and so can be timed."""
        return self.status in (Status.OK, Status.WRONG)

    @property
    def left_out(self) -> bool:
        """Whether the scan gave it no verdict, although the library may take it."""
        return self.status is Status.UNSUPPORTED and self.depth is not Depth.FULL

    @property
    def slowdown(self) -> Retest | None:
        """The retest that has confirmed one, if any has."""
        return next((each for each in self.retests if each.speed is Speed.SLOWER), None)

    @property
    def intermittent(self) -> bool:
        """Whether the same case might have passed.

        A fault that most calls show does not miss a whole check; those that pass had other inputs.
        """
        rare = (f.kind is Kind.STRUCTURE and 2 * f.failed_calls <= f.calls for f in self.faults)
        return self.alone is False or any(rare)


@dataclass(frozen=True)
class Platform:
    """What a worker finds itself running on."""

    backend: str
    package: str
    version: str
    commit: str
    """The package's commit, or empty if it does not know it."""
    device: str
    scale: Scale
    driver: str
    os: str
    python: str
    numpy: str
    threads: int | None
    """The number of threads, or None if the library does not say and nothing sets it."""
    switches: dict[str, str]
    """The variables and flags that change numerics or the choice of kernel."""

    @property
    def kernels(self) -> str:
        """A user's kernels that take the place of the library's own; empty if there are none."""
        return self.switches.get("kernels", "")


def to_json(value: Any) -> Any:
    """Dataclasses as dictionaries, without the fields that hold their default."""
    if is_dataclass(value):
        items = ((item, getattr(value, item.name)) for item in fields(value))
        return {item.name: to_json(held) for item, held in items if held != item.default}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value
