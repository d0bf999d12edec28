"""The errors and warnings that polarhazard raises on purpose."""


class PolarHazardError(ValueError):
    """The base of every error that names its cause and its fix."""


class DataError(PolarHazardError):
    """A table cannot be read as asked, or is ambiguous."""


class OptionError(PolarHazardError):
    """An argument has a value that the call does not accept."""


class LimitError(PolarHazardError):
    """An input is past one of the limits in ``polarhazard.limits``."""


class StorageError(PolarHazardError):
    """A model cannot be saved, or a model file is damaged or from a newer release."""


class ClusterError(PolarHazardError):
    """A Dask worker cannot run the job."""


class PolarHazardWarning(UserWarning):
    """Something that the caller should know, though the result is valid."""
