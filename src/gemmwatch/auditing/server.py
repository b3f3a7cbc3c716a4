"""Listen for the processes of an audited program, and serve each in a thread."""

import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from gemmwatch.auditing.judge import Judge
from gemmwatch.auditing.remote import Remote


@contextmanager
def serving(judge: Judge) -> Iterator[str]:
    """The address of a socket that only this user can reach."""
    # The path of a socket has at most 104 bytes, which TMPDIR may exceed by itself.
    with (
        tempfile.TemporaryDirectory(prefix="gemmwatch-", dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        address, closing = str(Path(folder, "judge")), threading.Event()
        listener.setblocking(True)  # whatever default timeout the program has set
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        acceptor = threading.Thread(target=_accept, args=[listener, judge, closing], daemon=True)
        acceptor.start()
        try:
            yield address
        finally:
            closing.set()
            with socket.socket(socket.AF_UNIX) as last, suppress(OSError):
                last.connect(address)  # closing a socket does not end a wait on it
                acceptor.join()


def _accept(listener: socket.socket, judge: Judge, closing: threading.Event) -> None:
    while True:
        with listener.accept()[0] as accepted:
            if closing.is_set():
                return
            accepted.setblocking(True)
            connection = Connection(accepted.detach())
        threading.Thread(target=_serve, args=[connection, judge], daemon=True).start()


def _serve(connection: Connection, judge: Judge) -> None:
    with connection, suppress(EOFError, OSError):
        judge.serve(Remote(connection))
