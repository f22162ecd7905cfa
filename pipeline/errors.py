"""The ways in which a command ends without its result, each with its exit status."""


class PipelineError(Exception):
    """A failure whose message says all there is to say, so it is shown with no traceback."""

    exit_status = 1


class InputError(PipelineError, ValueError):
    """The user's input is wrong. The message names the value, the cause and the way out."""

    exit_status = 2


class Stopped(PipelineError):
    """The job stopped on request, and the same command continues it."""

    exit_status = 75


class LostContact(PipelineError):
    """Another rank died, hangs or cannot be reached. The cause is with that rank."""
