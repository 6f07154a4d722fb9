"""The exceptions that the client raises."""


class HighwaterError(Exception):
    """The base of the client's exceptions. Its text names the cause."""


class Refused(HighwaterError):
    """The request was wrong or is not allowed, so repeating it would not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if it was the coordinator that refused."""


class Unreachable(HighwaterError):
    """No coordinator answered, or it was not ready. The request may or may not have been carried out."""


class RunEnded(HighwaterError):
    """An open run ended while its client was waiting for a job, for example because someone cancelled it."""
