"""Runs the programs that check dashboards, rules and deployment files."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def output_of(name, *arguments, **options):
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
