"""Races against other tools, and against the machine's own limits. Run `python -m bench --help`.

To add a race, add one module to `bench/races/` with a function `cases(machine)` that yields `bench.race.Case`s.

    race       what a race is made of          runner     the rules, and the clock
    data       the four kinds of rows          machines   what differs between a CPU and a GPU
    checks     float64 answers to judge by     ceilings   measured bandwidth and arithmetic
    baselines  chunked PyTorch                 report     Markdown and JSON

`python -m bench.gpu` does all GPU work, and its package has the steps.
"""
