"""Ending a command-line job after an error: one message, and no process left waiting."""

import os
import sys
import time
from typing import Any, NoReturn

from hpctensor.runtime.launch import launched_as

PATIENCE = 3.0  # seconds to wait for the other processes to fail as well


class Failure:
    """Made on every process before the work starts, so that it has a channel of its own."""

    def __init__(self, mpi: Any = None) -> None:
        self.comm = mpi.COMM_WORLD.Dup() if mpi and mpi.COMM_WORLD.size > 1 else None

    def exit(self, message: str, status: int) -> NoReturn:
        """If every process fails, the first reports it. Otherwise this one does, and aborts."""
        process = self.comm.rank if self.comm else launched_as()[0]
        alone = self.comm is not None and not self._all_arrive(self.comm)
        if alone or process == 0:
            print(message, file=sys.stderr, flush=True)
        if alone and self.comm:
            # The launcher needs a moment to pass the message on; Abort's own text adds nothing.
            time.sleep(0.2)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            self.comm.Abort(status)
        if self.comm:
            self.comm.Barrier()
        elif process:
            time.sleep(1)  # some launchers kill the rest, and the message, at the first exit
        sys.exit(status)

    @staticmethod
    def _all_arrive(comm: Any) -> bool:
        # Later processes wait longer, so that of several that fail the first speaks.
        deadline = time.monotonic() + PATIENCE * (1 + comm.rank / comm.size)
        arrival = comm.Ibarrier()
        while not arrival.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True
