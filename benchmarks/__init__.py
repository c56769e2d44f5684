"""Speed, memory and accuracy of dfda beside its peers. Run `python -m benchmarks --help`."""
