"""A shell's command line as the steps that it takes."""
