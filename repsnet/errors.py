"""The errors that a user can act on."""


class RepsNetError(Exception):
    """Bad input or a bad setting. The message says where, what and what to do."""


class StorageUnavailableError(RepsNetError):
    """The store did not answer for as long as we wait. Nothing is known about its files."""


class DamagedError(RepsNetError):
    """An artefact's files are not what its manifest says, or the manifest cannot be read."""


class GpuMemoryError(RepsNetError):
    """The least that a job can do at once does not fit the GPU's free memory."""
