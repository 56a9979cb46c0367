"""The errors that autotune raises on purpose."""


class AutotuneError(Exception):
    """A failure whose message is meant for the user, without a traceback."""


class UsageError(AutotuneError, ValueError):
    """A name, option or file that the user has to correct."""


class DeviceError(AutotuneError, RuntimeError):
    """The device is missing, full, or refused a launch."""


class ResourceError(DeviceError):
    """The machine lacks memory, disk or a compiler, or killed a process. No config is to blame."""


class CompileError(AutotuneError):
    """A kernel did not compile. The message is the compiler's."""


class Rejected(AutotuneError):
    """A config cannot serve this problem, alignment or device."""


def require(condition: object, reason: str) -> None:
    """Reject the config being planned unless `condition` holds."""
    if not condition:
        raise Rejected(reason)
