"""What torchrun starts for each rank: `python -I -S rank_watcher.py FOLDER COMMAND...`.

It runs the rank, tells the worker how that ended, and kills it when the worker is gone. torchrun
puts each rank in a session of its own, where no signal to the worker's process group reaches it.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Client


def main(folder: str, *command: str) -> None:
    torchrun = os.getppid()
    try:
        lifeline, calls = (Client(f"{folder}/{name}") for name in ("lifelines", "calls"))
        for connection in (lifeline, calls):
            connection.send(int(os.environ["RANK"]))
        rank = subprocess.Popen([*command, str(calls.fileno())], pass_fds=[calls.fileno()])
        threading.Thread(target=lambda: lifeline.send(rank.wait()), daemon=True).start()
        with suppress(EOFError, OSError):
            lifeline.recv()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if os.getppid() == torchrun:  # it would wait for minutes at its exit barrier
            with suppress(ProcessLookupError):
                os.kill(torchrun, signal.SIGKILL)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
