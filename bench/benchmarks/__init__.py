"""A module for each benchmark. It is found by its file name, and has `cases(machine) -> Iterator[Case]`."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from bench.case import Case
from bench.machines import Machine


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def description(benchmark: str) -> str:
    """Return the first line of the module's docstring."""
    return str(import_module(f"{__name__}.{benchmark}").__doc__).splitlines()[0]


def cases_of(benchmark: str, machine: Machine) -> Iterator[Case]:
    return import_module(f"{__name__}.{benchmark}").cases(machine)
