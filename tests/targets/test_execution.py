"""What compiles, starts: the rendered commands run, form one group, and get the user's text."""

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.support.folder import PROGRAMS, SAGEMAKER, literally
from tests.support.platforms import marked_for, run_on, run_one_process_on
from tests.support.texts import HARD, texts

pytestmark = pytest.mark.processes

PLACES = ["vertex", "azureml", "k8s", "sagemaker", "hostfile", "local"]
MARKED_PLACES = [marked_for(place) for place in PLACES]
REPORT = ["python", str(PROGRAMS / "report.py")]
ALL_REDUCE = ["python", str(PROGRAMS / "all_reduce.py")]


def hosts(count):
    return [f"host{index}" for index in range(count)]


def write_job(folder, **keys):
    folder.job(**keys, sagemaker=SAGEMAKER)


def assert_text_arrives(folder, place, words, runner=run_on, **keys):
    env = {f"V{index}": word for index, word in enumerate(words)}
    write_job(
        folder,
        **{"command": REPORT, **keys},
        args=[literally(word) for word in words],
        env={name: literally(word) for name, word in env.items()},
    )
    [report] = runner(folder, place)
    assert report["argv"] == words
    assert {name: report["env"].get(name) for name in env} == env


@pytest.mark.parametrize("place", MARKED_PLACES)
@settings(max_examples=30)
@given(
    words=st.lists(texts, max_size=8), shell=st.sampled_from(["bash", "sh"]), as_line=st.booleans()
)
@example(words=HARD, shell="sh", as_line=False)
def test_any_text_reaches_the_node(folder, place, words, shell, as_line):
    line = {"command": f'true && {" ".join(REPORT)} "$@"'} if as_line else {}
    assert_text_arrives(
        folder, place, words, run_one_process_on, framework="custom", shell=shell, **line
    )


@pytest.mark.parametrize("place", MARKED_PLACES)
@settings(max_examples=2, phases=[Phase.generate])
@given(words=st.lists(texts, min_size=30, max_size=30))
def test_any_text_passes_torchrun(folder, place, words):
    # One example in effect goes straight through torchrun, the other through a shell after it.
    after = {"command": f"X=1 {' '.join(REPORT)}", "setup": "true"} if any(words) else {}
    assert_text_arrives(folder, place, HARD + words, **after)


@pytest.mark.parametrize(
    ("place", "nodes", "each"),
    [marked_for(place, 2, 2) for place in PLACES]
    # The others wire every size alike, or have tests of their own for it.
    + [marked_for(place, nodes, 1) for place in ("vertex", "azureml", "k8s") for nodes in (1, 3)],
)
def test_every_rank_has_its_place_in_one_group(folder, place, nodes, each):
    # Each rank that imports torch takes seconds, so only one shape goes on to an all-reduce.
    reduces = each > 1
    args = ["$RANK", "$LOCAL_RANK", "n$NODE_RANK/$NNODES", "$NPROC_PER_NODE", "$$RANK", "$RANKS"]
    write_job(
        folder,
        command=ALL_REDUCE if reduces else REPORT,
        nproc_per_node=each,
        hosts=hosts(nodes),
        args=args,
        env={"OUT": "r$RANK", "AWAIT_REPORTS": nodes * each},
    )
    reports = run_on(folder, place)
    assert len(reports) == nodes * each
    assert len({(r["env"]["MASTER_ADDR"], r["env"]["MASTER_PORT"]) for r in reports}) == 1
    if reduces:
        assert {report["total"] for report in reports} == {2 ** (nodes * each) - 1}
    for rank, report in enumerate(reports):
        node, local = divmod(rank, each)
        assert report["argv"] == [
            str(rank),
            str(local),
            f"n{node}/{nodes}",
            str(each),
            "$RANK",
            "$RANKS",
        ]
        found = [
            report["env"][name] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "OUT")
        ]
        assert found == [str(nodes * each), str(each), str(node), f"r{rank}"]


@pytest.mark.parametrize("place", MARKED_PLACES)
def test_setup_runs_once_per_node_and_its_exports_arrive(folder, place):
    setup = ["echo ran >>setup.log  # a comment", "export FROM_SETUP=$(echo \\${GIVEN})-$((1 + 1))"]
    write_job(
        folder,
        framework="custom",
        command=REPORT,
        hosts=hosts(2),
        setup=setup,
        env={"GIVEN": "it's", "AWAIT_REPORTS": 2},
    )
    reports = run_on(folder, place)
    assert [report["env"]["FROM_SETUP"] for report in reports] == ["it's-2"] * 2
    assert [report["env"]["NODE_RANK"] for report in reports] == ["0", "1"]
    assert (folder / "setup.log").read_text() == "ran\n" * (1 if place == "local" else 2)


@pytest.mark.parametrize("place", MARKED_PLACES)
@pytest.mark.parametrize(
    "keys", [{"setup": ["false", "true"]}, {"setup": "false | cat"}, {"command": "false | cat"}]
)
def test_a_failing_step_fails_the_node(folder, place, keys):
    write_job(folder, **{"framework": "custom", "command": REPORT, **keys})
    with pytest.raises(AssertionError, match="failed with status 1"):
        run_on(folder, place)
    assert not folder.reports()


@pytest.mark.parametrize("place", [marked_for("vertex"), "local"])
def test_a_static_group_forms_again_after_a_failure(folder, place):
    write_job(folder, command=ALL_REDUCE, nodes=2, max_restarts=1, env={"FAIL_ONCE": "1"})
    assert [report["total"] for report in run_on(folder, place)] == [3, 3]
    assert (folder / "failed-once").exists()
