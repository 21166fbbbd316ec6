"""The speed comparisons. Run `nox -s bench`, or `python -m benchmarks --help`."""
