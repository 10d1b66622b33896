"""Services and JAX on real pods."""

import pytest

from tests.support.cluster import IMAGE
from tests.support.cluster.submitting import SUBMIT, await_status
from tests.support.folder import wait_for
from tests.support.services import assert_served, served_job
from tests.support.shapes import EXAMPLES, assert_trained, copy_example


def assert_no_pod_runs(cluster):
    phases = ("Pending", "Running")
    wait_for(lambda: not any(p["status"]["phase"] in phases for p in cluster.objects("pods")))


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_finishes(cluster, folder, example):
    copy_example(folder, example)
    status, out, err = folder.spawn(*SUBMIT, f"image={IMAGE}", "ship_code=true", "--follow")
    assert status == 0, out + err
    assert_trained(example, out)
    assert_no_pod_runs(cluster)


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_service_outlasts_every_trainer_and_no_more(cluster, folder, restarts):
    served_job(folder, 8000, 51216, {"image": IMAGE, "max_restarts": restarts})
    status, out, err = folder.spawn(*SUBMIT, "--follow")
    assert status == 0, out + err
    assert_served(out)
    assert "[node 2 service a-b] outside" in out
    assert_no_pod_runs(cluster)


def test_a_service_that_never_answers_fails_the_job(cluster, folder):
    served_job(folder, 1, 2, {"image": IMAGE}, command="sleep 600", args=[], start_timeout="2s")
    assert folder.spawn(*SUBMIT, "--follow").status == 1
    assert "the service a-b at " in await_status(folder, "demo", "failed")
    assert_no_pod_runs(cluster)
