"""One module a race. Each is found by its file name, and has `cases(machine) -> Iterator[Case]`."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from bench.machines import Machine
from bench.race import Case


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def description(race: str) -> str:
    """Return the first line of the module's docstring."""
    return str(import_module(f"{__name__}.{race}").__doc__).splitlines()[0]


def cases_of(race: str, machine: Machine) -> Iterator[Case]:
    return import_module(f"{__name__}.{race}").cases(machine)
