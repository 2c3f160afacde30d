"""A shell's command line as the steps that it takes."""

from monitor.core.calls.old.shell import word_set  # noqa
