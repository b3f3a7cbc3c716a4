"""The controller's side of one worker process."""

import math
import os
import re
import selectors
import signal
import subprocess
import time
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gemmwatch.builds.interpreters import Target
from gemmwatch.checks.scan import Scanned
from gemmwatch.devices import machine
from gemmwatch.errors import CannotRun, PatchFailed
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import format_id
from gemmwatch.privacy import scrub
from gemmwatch.process import Child, signal_name
from gemmwatch.records.infra import SENT, tells_of_abort, tells_of_exhaustion, tells_of_gpu_trouble
from gemmwatch.records.record import Crash, Record, Status
from gemmwatch.suite.workarounds import Workaround
from gemmwatch.worker.pipe import Greeting, Start, decode, encode

_BOOTSTRAP = Path(__file__).parent.parent / "worker" / "bootstrap.py"
_START_SECONDS = 300  # a first import of torch from a network disk takes minutes
_POLL_SECONDS = 0.5
_PAUSE_SECONDS = 1.5  # a poll that lasts this long shows that the controller itself stood still
# A library maps threads, buffers and modules as it goes, and how it fails without them is chance.
# Importing torchao, the most that a small case needs, maps about 300 MB.
_LEAST_ADDRESS_SPACE = 512e6
_KEPT_BYTES = 1 << 13
_KEPT_LINES = 20
# Blank lines, carets, and the parts of a crash dump that are about Python or about us.
_NOISE = re.compile(
    r'[\s^~]*|Extension modules:.*|  File ".*/(worker|checks)/\w+\.py", line \d+ in .*'
)


@dataclass
class WorkerDied(Exception):
    """The worker died, fell silent, or raised outside a check."""

    reason: str
    crash: Crash = Crash.DIED
    stderr: str = ""
    infra: bool = False
    """Whether the machine is the likely cause."""

    def __str__(self) -> str:
        return self.reason

    def amend(self, record: Record) -> Record:
        return replace(
            record,
            status=Status.CRASHED,
            reason=scrub(self.reason),
            crash=self.crash,
            infra=self.infra,
            stderr=self.stderr,
        )


@lru_cache(maxsize=2)  # `compare` alternates between two builds
def _scratch(python: Path) -> "TemporaryDirectory[str]":
    """The temporary folder of a build's workers, which goes when nothing refers to it any more.

    torch.compile and mx.compile keep what they build in the temporary folder. That is 150 MB for
    each build of torch, and a later build at the same path could pick up its kernels.
    """
    return TemporaryDirectory(prefix="gemmwatch-", ignore_cleanup_errors=True)


class Worker:
    def __init__(self, target: Target) -> None:
        self.history: list[str] = []
        """The cases that have reached the library, in order."""
        self.alive = True
        self.workaround: Workaround | None = None
        self.paused = 0.0
        """The seconds for which the controller stood still while it waited for this worker."""
        self._timed_since: dict[str, float] = {}
        """By case, what `paused` was when its timing began."""
        self._output, self._pending = b"", b""
        self._address_space = math.inf
        self._greeting: Greeting | None = None
        self._scratch = _scratch(target.python)
        defaults = {"OMP_WAIT_POLICY": "PASSIVE", "PYTHONHASHSEED": "0"}
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        command = [str(target.python), str(_BOOTSTRAP), str(requests), str(replies)]
        start = Start(target.backend, tuple(map(astuple, target.kernels)), target.package)
        self._child = Child(
            [*command, encode({"start": start}).decode().strip()],
            env={**defaults, **target.variables, "TMPDIR": self._scratch.name},
            pass_fds=(requests, replies),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        os.close(requests)
        os.close(replies)
        assert self._child.process.stdout
        self._printed = self._child.process.stdout.fileno()
        self._selector = selectors.DefaultSelector()
        for descriptor in (self._replies, self._printed):
            self._selector.register(descriptor, selectors.EVENT_READ)

    @property
    def greeting(self) -> Greeting:
        """Waits until the worker has started and has run a product on its device."""
        if self._greeting is None:
            try:
                message = self._receive(_START_SECONDS)
            except WorkerDied as died:
                last = self._tail().rpartition("\n")[2]
                message = {"error": f"the worker could not start ({died}): {last}"}
            if "error" in message:
                self.close()
                raise CannotRun(scrub(message["error"]))
            self._greeting = message["value"]
        return self._greeting

    def ask(self, timeout: float, method: str, *arguments: object) -> Any:
        """Call a method of `RequestHandler`. `timeout` is the longest that one kernel may take."""
        _ = self.greeting
        self._output = b""
        if self._child.process.returncode is None:
            self._address_space = machine.address_space_left(self._child.process.pid)
        try:
            self._send({"method": method, "arguments": arguments})
            message = self._receive(timeout)
            if "crash" in message:
                raise WorkerDied(message["crash"], Crash.RAISED)
            if tells_of_abort(self._output.decode(errors="replace")):
                raise WorkerDied("Metal aborted a command buffer", Crash.RAISED)
            return message["value"]
        except WorkerDied as died:
            failure = self._explained(died)
            self.close()
            raise failure from None

    def ask_unpaused(self, timeout: float, method: str, *arguments: object) -> Any:
        """For an answer that rests on the worker's clock, which runs on while both are stopped."""
        while True:
            before, value = self.paused, self.ask(timeout, method, *arguments)
            if self.paused == before:
                return value

    def patch(self, workaround: Workaround) -> None:
        """It cannot be undone."""
        try:
            self.ask(_START_SECONDS, "patch", str(workaround.path))
        except WorkerDied as died:
            raise (CannotRun if died.infra else PatchFailed)(
                f"the workaround {workaround.spec} cannot be applied: {scrub(str(died))}"
            ) from None
        self.workaround = workaround

    def check(self, id: str, timeout: float, calls: int, derive: bool) -> Record:
        record: Record
        try:
            record, tainted = self.ask(timeout, "check", id, calls, derive)
        except WorkerDied as died:
            self.history.append(id)
            return died.amend(Record(id, Status.CRASHED))
        if record.status is Status.CRASHED:
            record = self._explained(WorkerDied(record.reason, Crash.RAISED)).amend(record)
        if record.status is Status.UNSUPPORTED:
            record = replace(record, reason=scrub(record.reason))
        else:
            self.history.append(id)
        if tainted:
            self.close()
        return record

    def scan(self, case: Case, timeout: float) -> tuple[Record, Scanned | None]:
        try:
            record, found = self.ask(timeout, "scan", case)
        except WorkerDied as died:
            self.history.append(format_id(case))
            return died.amend(Record(format_id(case), Status.CRASHED)), None
        if not found:
            return replace(record, reason=scrub(record.reason)), None
        self.history.append(record.id)
        return record, found

    def time(self, record: Record, timeout: float) -> Record:
        """Time a right case for one round, after which it may have its timing or a crash."""
        self._reach(record.id)
        self._timed_since.setdefault(record.id, self.paused)
        try:
            timing = self.ask(timeout, "sample_round", record.id)
        except WorkerDied as died:
            return died.amend(record)
        if timing and self._timed_since.pop(record.id) == self.paused:
            return replace(record, timing=timing)
        return record  # after a pause, its next round starts afresh

    def load(self, cases: tuple[Case, ...], slot: int, timeout: float) -> int:
        """How many calls of these cases make a sample; 0 if the library lacks one."""
        number: int = self.ask_unpaused(timeout, "load", cases, slot)
        for case in cases if number else ():
            self._reach(format_id(case))
        return number

    def _reach(self, id: str) -> None:
        """A case that has been checked is not listed twice."""
        if id not in self.history:
            self.history.append(id)

    def interrupt(self) -> None:
        """Make a call that another thread is waiting on end at once."""
        self._child.process.kill()

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self._selector.close()
            self._child.kill()
            os.close(self._requests)
            os.close(self._replies)

    def _explained(self, died: WorkerDied) -> WorkerDied:
        """The failure with what the worker printed, and whether the machine may have caused it."""
        status, stderr = self._child.process.returncode or 0, self._tail()
        sent = status < 0 and signal_name(-status) in SENT
        last_words = stderr.rpartition("\n")[2]
        infra = sent or tells_of_exhaustion(str(died)) or tells_of_exhaustion(last_words)
        infra = infra or tells_of_gpu_trouble(self._output.decode(errors="replace"))
        if self._address_space < _LEAST_ADDRESS_SPACE:
            left = f"{self._address_space / 1e6:.0f} MB"
            died.reason += f", with only {left} of memory left under ulimit"
            infra = True
        return replace(died, stderr=stderr, infra=infra)

    def _send(self, request: dict[str, Any]) -> None:
        try:
            with open(self._requests, "wb", closefd=False) as pipe:
                pipe.write(encode(request))
        except BrokenPipeError:
            raise WorkerDied(self._cause_of_death()) from None

    def _receive(self, timeout: float) -> dict[str, Any]:
        silent, polled = 0.0, time.monotonic()
        while True:
            while b"\n" in self._pending:
                line, _, self._pending = self._pending.partition(b"\n")
                message = decode(line)
                if "beat" not in message:
                    self._drain()
                    return message
                silent = 0.0
            ready = [key.fd for key, _ in self._selector.select(_POLL_SECONDS)]
            waited = time.monotonic() - polled
            polled += waited
            if waited < _PAUSE_SECONDS:
                silent += waited
            else:
                self.paused += waited
            if self._printed in ready:
                self._read_output()
            if self._replies in ready:
                chunk = os.read(self._replies, 1 << 16)
                if not chunk:
                    raise WorkerDied(self._cause_of_death())
                self._pending += chunk
            elif self._child.process.poll() is not None:  # its own child may hold the pipe open
                raise WorkerDied(self._cause_of_death())
            elif silent >= timeout:
                self._child.process.send_signal(signal.SIGABRT)  # makes it print its stack
                self._cause_of_death(seconds=2)
                raise WorkerDied(f"hung: no call finished in {timeout:.0f} s", Crash.HUNG)

    def _read_output(self) -> None:
        chunk = os.read(self._printed, 1 << 16)
        self._output = (self._output + chunk)[-_KEPT_BYTES:]
        if not chunk:
            self._selector.unregister(self._printed)

    def _drain(self) -> None:
        """One read takes all that a pipe holds."""
        if any(key.fd == self._printed for key, _ in self._selector.select(0)):
            self._read_output()

    def _cause_of_death(self, seconds: float = 15) -> str:
        """A killed worker may close its pipe long before it has given back its memory."""
        process, deadline = self._child.process, time.monotonic() + seconds
        while process.poll() is None and time.monotonic() < deadline:
            self._drain()
            time.sleep(0.005)
        self._drain()
        if process.returncode is None:
            return "closed its pipe"
        if process.returncode >= 0:
            return f"exited with status {process.returncode}"
        name = signal_name(-process.returncode)
        if name == "SIGKILL":
            return f"killed by {name}, from outside or for lack of memory"
        return f"killed by {name}, from outside" if name in SENT else f"killed by {name}"

    def _tail(self) -> str:
        lines = self._output.decode(errors="replace").splitlines()
        kept = [line for line in lines if not _NOISE.fullmatch(line)]
        return scrub("\n".join(kept[-_KEPT_LINES:]))
