"""Benchmarks against other tools, and against the machine's own limits. Run `python -m bench --help`.

To add a benchmark, add a module to `bench/benchmarks/` with a function `cases(machine)` that yields `bench.case.Case`s.

    case       what a benchmark is made of
    runner     the rules, and the clock
    data       the four kinds of rows
    checks     float64 answers to check by
    baselines  chunked PyTorch, where no tuned peer exists
    machines   what differs between a CPU and a GPU
    ceilings   measured bandwidth and arithmetic
    report     Markdown and JSON, as a run goes
    published  the figures that `results.json` keeps
    pages      the docs' tables, written from those

`python -m bench.gpu` does all GPU work, and its package has the steps.
"""
