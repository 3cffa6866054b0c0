"""The errors that the command line prints as a message, without a traceback."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class LongreinError(Exception):
    """An error that the user can fix. The message names the cause and the fix."""

    exit_code = 1


class ConfigError(LongreinError):
    """The experiment was refused before anything started."""

    exit_code = 2


class NonFiniteError(LongreinError):
    """An observation, reward, action, loss or weight is NaN or infinite."""


class NonFiniteEnvError(NonFiniteError):
    """An env has returned a NaN or an infinity."""


class EnvError(LongreinError):
    """An env returned something that it must not."""


class Interrupted(LongreinError):
    """A signal stopped the work, after it was saved."""

    def __init__(self, signal_number: int, detail: str = "") -> None:
        super().__init__(signal_number, detail)
        self.signal = signal.Signals(signal_number)
        self.exit_code = 128 + signal_number
        self.detail = detail

    def __str__(self) -> str:
        return f"Interrupted by {self.signal.name}. {self.detail}".strip()


class Cancelled(Interrupted):
    """`longrein cancel` stopped this run. Other runs of the same launch may go on."""

    def __str__(self) -> str:
        return f"Cancelled. {self.detail}".strip()


def missing_extra(what: str, extra: str) -> str:
    return f"{what} needs the '{extra}' extra. In a clone of Longrein, run: pip install '.[{extra}]'"
