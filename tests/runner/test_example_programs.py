"""The training programs that users copy."""

import pytest

from tests.support.folder import ROOT

# A gloo thread that outlives the program aborts Python only now and then, so count the threads.
COUNT_THREADS = """
import atexit, pathlib, runpy, sys

@atexit.register
def count():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(sum("gloo" in name for name in names), "threads of gloo are left")

runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.processes
@pytest.mark.parametrize(
    ("program", "flag"),
    [("examples/digits/train.py", "--epochs=1"), ("templates/init/train.py", "--steps=1")],
)
def test_no_thread_of_gloo_outlives_the_program(folder, program, flag):
    folder.write({"count.py": COUNT_THREADS})
    folder.job(command=["python", "count.py", str(ROOT / program), flag])
    result = folder.spawn("run", "job.yaml")
    assert (result.status, result.out.count("] 0 threads of gloo are left")) == (0, 1), result.out
