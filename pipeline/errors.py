"""The ways in which a command ends without its result, each with its exit status."""


class PipelineError(Exception):
    """A failure that its message explains in full, so it is shown without a traceback."""

    exit_status = 1


class InputError(PipelineError, ValueError):
    """The user's input is wrong. The message names the value, the cause and the way out."""

    exit_status = 2


class Stopped(PipelineError):
    """The job stopped on request, and the same command continues it."""

    exit_status = 75


class LostContact(PipelineError):
    """Another rank died, hangs or cannot be reached. That rank's log has the cause."""
