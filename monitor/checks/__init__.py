"""What could not be compared, and how to mend that. `doctor`, `replay` and the pages say it in the same words."""
