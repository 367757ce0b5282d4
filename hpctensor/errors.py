"""The errors that hpctensor raises on purpose. Under MPI, every process raises the same one."""


class HpctensorError(Exception):
    """The job failed for a reason that the message explains."""

    exit_status = 1


class InputError(HpctensorError, ValueError):
    """Bad usage or input. The message names the cause and the remedy."""

    exit_status = 2


class Stopped(HpctensorError):
    """A fit stopped early on request, and its checkpoint holds all that it had done."""

    exit_status = 75

    def __init__(self, reason: str, iterations: int, checkpoint: str) -> None:
        super().__init__(reason, iterations, checkpoint)
        self.reason, self.iterations, self.checkpoint = reason, iterations, checkpoint

    def __str__(self) -> str:
        return (
            f"Stopped by {self.reason} after iteration {self.iterations}. "
            f"To go on from {self.checkpoint}, run the same command with --resume"
        )
