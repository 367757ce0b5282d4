"""The errors that hpctensor raises on purpose. Under MPI, every process raises the same one."""


class HpctensorError(Exception):
    """The job failed for a reason that the message explains."""

    exit_status = 1


class InputError(HpctensorError, ValueError):
    """Bad usage or input. The message names the cause and the remedy."""

    exit_status = 2
