from .orthanc import new_orthanc, orthanc  # noqa: F401
