"""One module for each part of `python -m benchmarks`. Each has `ROWS`, the names that `--only` takes, and `run`."""
