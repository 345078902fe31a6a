"""A stand-in for the one name of `cupyx` that the backend uses."""

from contextlib import contextmanager

settings = {"linalg": "ignore"}


@contextmanager
def errstate(*, linalg):
    before, settings["linalg"] = settings["linalg"], linalg
    try:
        yield
    finally:
        settings["linalg"] = before
