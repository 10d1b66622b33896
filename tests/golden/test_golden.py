"""Whole outputs, so that a review sees each changed byte. They prove only that nothing changed."""

from pathlib import Path

import pytest

import dcompile
from tests.support.folder import ROOT
from tests.support.generated import assert_current


@pytest.mark.parametrize("target", ["vertex", "azureml", "k8s", "hostfile"])
@pytest.mark.parametrize(
    ("name", "overrides"), [("digits-dev", []), ("digits-prod", ["stage=prod", "hardware=h100x8"])]
)
def test_the_example(name, overrides, target):
    files, warnings = dcompile.compile(ROOT / "examples/digits/job.yaml", target, overrides)
    assert warnings == []
    for file, text in files.items():
        assert_current(Path(__file__).parent / name / target / file, text)
