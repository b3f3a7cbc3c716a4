"""A worker's ranks: processes that torchrun starts, and that end together."""

import faulthandler
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NoReturn

from gemmwatch.errors import Unsupported
from gemmwatch.process import signal_name

_HERE = Path(__file__).resolve().parent
_START_SECONDS = 300  # as for a worker
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1  # the others see a rank's sockets close before its watcher sees it die
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class RankFailed(Exception):
    """Its subclasses take the name of the exception that a rank raised."""

    report: str
    """The end of its traceback there, and the rank's number."""


class RankGroup:
    """The ranks meet through files, and their collectives use only the loopback interface."""

    def __init__(self, ranks: int, backend: str, patch: Path | None, beat: Callable[[], None]):
        """Raises `Unsupported` if they cannot start or cannot reach each other."""
        self.alive = True
        self.dropped: list[int] = []
        """The keys of operands that the ranks may free."""
        self._beat, self._deadline = beat, time.monotonic() + _START_SECONDS
        self._closing = ExitStack()
        # Not under TMPDIR, which may be longer than a socket's name can be.
        folder = self._closing.enter_context(
            tempfile.TemporaryDirectory("", "gemmwatch-", "/tmp", ignore_cleanup_errors=True)
        )
        try:
            servers = [self._listen(f"{folder}/{name}") for name in ("lifelines", "calls")]
            self._launcher = _launch(ranks, folder)
            self._closing.callback(self._launcher.wait)
            self._closing.callback(self._launcher.kill)
            self._lifelines, self._calls = (self._accept(each, ranks) for each in servers)
            self.ask("start", backend, f"file://{folder}/store", patch)
        except (RankFailed, TimeoutError) as error:
            self.close()
            reason = str(error).partition("\n")[0]
            raise Unsupported(f"{ranks} ranks cannot start here: {reason}") from None
        self._deadline = 0

    def ask(self, method: str, *arguments: object) -> list[Any]:
        """Call a method of `Rank` on all ranks at once. If one fails, the group is closed."""
        for connection in self._calls:
            with suppress(OSError):  # its lifeline tells why
                connection.send((method, arguments))
        values: dict[Connection, Any] = {}
        while waiting := [each for each in self._calls if each not in values]:
            ready = self._wait([*self._lifelines, *waiting])
            self._end_with_any_rank(0)
            for connection in ready:
                values[connection], error = connection.recv()
                if error:
                    self._raise(self._calls.index(connection), *error)
        return [values[connection] for connection in self._calls]

    def close(self) -> None:
        self.alive = False
        self._closing.close()

    def _listen(self, path: str) -> socket.socket:
        server = self._closing.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(path)
        server.listen()
        return server

    def _accept(self, server: socket.socket, ranks: int) -> list[Connection]:
        found: dict[int, Connection] = {}
        while len(found) < ranks:
            if self._wait([server]):
                connection = self._closing.enter_context(Connection(server.accept()[0].detach()))
                found[connection.recv()] = connection
            elif self._launcher.poll() is not None:
                raise RankFailed(f"torchrun exited with status {self._launcher.returncode}")
        return [found[rank] for rank in range(ranks)]

    def _wait(self, sources: list[Any]) -> list[Any]:
        """Once they have started, ranks that hang leave the worker silent, as its own hang does."""
        if self._deadline:
            self._beat()
            if time.monotonic() > self._deadline:
                raise TimeoutError(f"they did not meet in {_START_SECONDS} s")
        return wait(sources, _POLL_SECONDS)

    def _end_with_any_rank(self, seconds: float) -> None:
        """The worker dies as the rank did, so that the controller treats both deaths alike."""
        ended: list[Any] = wait(self._lifelines, seconds)
        if not ended:
            return
        rank, status = self._lifelines.index(ended[0]), -signal.SIGKILL
        with suppress(EOFError, OSError):  # its watcher was killed
            status = ended[0].recv()
        self.close()
        how = f"was killed by {signal_name(-status)}" if status < 0 else f"exited with {status}"
        print(f"rank {rank} {how}", file=sys.stderr, flush=True)
        if status < 0:
            faulthandler.disable()
            with suppress(OSError):  # SIGKILL has no handler
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        os._exit(status)

    def _raise(self, rank: int, name: str, message: str, frames: str) -> NoReturn:
        self._end_with_any_rank(_GRACE_SECONDS)
        self.close()
        raise type(name, (RankFailed,), {"report": f"{frames}on rank {rank}"})(message)


def _launch(ranks: int, folder: str) -> "subprocess.Popen[bytes]":
    meeting = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={folder}/meeting",
        "--rdzv-conf=store_type=file",
    ]
    options = [f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1", f"--log-dir={folder}/logs"]
    watcher = [sys.executable, "-I", "-S", str(_HERE / "rank_watcher.py"), folder]
    rank = [sys.executable, str(_HERE / "bootstrap.py"), "rank"]
    variables = {
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *meeting,
            *options,
            "--no-python",
            *watcher,
            *rank,
        ],
        cwd=folder,  # so that no torch/ in the working directory stands in for the library
        env=variables | os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
