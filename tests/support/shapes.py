"""The examples of a service and of JAX, and what each prints when it has trained."""

import re
import shutil

from tests.support.components import need_module
from tests.support.folder import ROOT

EXAMPLES = ["service", "jax"]


def copy_example(folder, name):
    need_module("jax", "pip install --editable '.[conformance]'")
    shutil.copytree(ROOT / "examples" / name, folder.path, dirs_exist_ok=True)


def assert_trained(name, output):
    if name == "service":
        assert "2 processes learned the weights 2.0 -3.0 0.5" in output, output
    else:
        assert "process 1 of 2" in output, output
        assert float(re.search(r"held-out accuracy: (\S+)", output)[1]) > 0.95
