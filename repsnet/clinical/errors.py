"""The worklist's errors that a caller tells apart. None holds patient text."""

from repsnet.errors import RepsNetError, StorageUnavailableError


class NotFoundError(RepsNetError):
    """There is no such study, or no longer."""


class ConflictError(RepsNetError):
    """The study is not as the caller last saw it. Nothing was changed."""


class DatabaseUnavailableError(StorageUnavailableError):
    """The database did not answer. The same call may be made again."""
