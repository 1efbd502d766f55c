"""Suppression of decoders' warnings and logs, which quote tags and so may identify patients."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FILTERS = threading.RLock()  # they belong to the process, and threads decode at once


@contextmanager
def suppress_warnings() -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def suppress_logs() -> Iterator[None]:
    """pydicom's too, which is slower: a new level clears the cache of every logger."""
    logger = logging.getLogger("pydicom")
    with suppress_warnings():
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            logger.setLevel(level)
