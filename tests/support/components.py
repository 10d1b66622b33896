"""Real components that a test needs. A missing one skips the test, which under CI is a failure."""

import importlib.util
import os
import shutil

import pytest

from tests.support.folder import active_environment


def search_path():
    """Debian keeps daemons and `ip` in folders that a user's PATH lacks."""
    return os.pathsep.join([active_environment()["PATH"], "/usr/sbin", "/sbin"])


def need_program(name, install_line):
    """Its absolute path."""
    found = shutil.which(name, path=search_path())
    if not found:
        pytest.skip(f"{name} is missing: {install_line}", allow_module_level=True)
    return os.path.abspath(found)


def need_module(name, install_line):
    """A top-level module. It is not imported, which for a framework takes seconds."""
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is missing: {install_line}", allow_module_level=True)
