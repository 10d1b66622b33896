"""Services and JAX on Slurm, and on hosts that ssh reaches."""

import pytest

from tests.support.folder import wait_for
from tests.support.services import assert_served, served_job
from tests.support.shapes import EXAMPLES, assert_trained, copy_example
from tests.support.slurm import NODES


def assert_nothing_is_left(site):
    wait_for(lambda: not any(map(site.commands_on, NODES)), seconds=60, pause=0.5)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_finishes_on_slurm(site, folder, example):
    copy_example(folder, example)
    two_nodes = ["nodes=1", "nproc_per_node=2"] if example == "service" else []
    id_ = site.submit("slurm", "slurm.container=none", *two_nodes)
    assert site.ended(id_)[0] == "succeeded"
    assert_trained(example, site.dcompile("logs", id_).out)
    assert_nothing_is_left(site)


def test_over_ssh_a_service_outlasts_every_trainer_and_no_more(site, folder):
    served_job(folder, 8000, 51216, {"hosts": ["localhost", *NODES]})
    id_ = site.submit("hostfile")
    assert site.ended(id_)[0] == "succeeded"
    assert_served(site.dcompile("logs", id_).out)
    assert_nothing_is_left(site)


@pytest.mark.parametrize("target", ["slurm", "hostfile"])
def test_a_service_that_fails_fails_the_job(site, folder, target):
    keys = {"nodes": 1, "hosts": NODES, "slurm": {"container": "none"}}
    served_job(folder, 8000, 51216, keys, command="exit 3", args=[])
    id_ = site.submit(target)
    assert site.ended(id_)[0] == "failed"
    said = site.dcompile("logs", id_, "--node", "1").out
    assert "[node 1 service a-b] dcompile: the service a-b ended before the job" in said
    assert_nothing_is_left(site)
