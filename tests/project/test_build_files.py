"""`build FILE...` for the changed files gives the same folder as a whole `build`."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcompile.project import git
from dcompile.project.batch import Batch

GLOBAL = "# @package _global_\n"
PLAIN = "image: acme/train:1\ncommand: python train.py\n"
_DIGIT = st.integers(1, 3)
_BODIES = [
    PLAIN,
    PLAIN + "targets: []",
    PLAIN + "targets: [vertex, k8s]",
    PLAIN + "sweep: {args.lr: [1, 2]}",
    PLAIN + "sweep: {size: [small, large]}\ndefaults: [_self_, size: small]",
    PLAIN + "code: ${params.up}src\nship_code: true",
    PLAIN + "requirements: ${params.up}needs.txt",
    PLAIN + "framework: deepspeed\ndeepspeed: {config: '${params.up}ds.json'}",
    PLAIN + "defaults: [optional extra: one, _self_]",
    PLAIN + "defaults: [size: small, _self_]",
    PLAIN + "defaults:\n  - size: large\n  - _self_",
    PLAIN + "'defaults': [size: large]",
    "defaults: [base, _self_]",
    "defaults: [base, override size: large]",
]


def _job(path):
    params = f"params: {{up: {'../' * path.count('/')}}}\n"
    names = st.sampled_from([path[-6], path[-6], f"{path[-6]}2", "a", "dev"])
    return st.builds("name: {}\n{}{}\n".format, names, st.just(params), st.sampled_from(_BODIES))


def _config(text):
    return _DIGIT.map(lambda digit: text.replace("N", str(digit)))


FILES = {
    **{path: _job(path) for path in ("jobs/a.yaml", "jobs/b.yaml", "jobs/dev/c.yaml")},
    **{path: _job(path) for path in ("jobs/dev/d.yaml", "jobs/prod/e.yaml")},
    "dcompile.yaml": st.sampled_from(["targets: [k8s]", "targets: [k8s]\nlayout: folders"]),
    "conf/base.yaml": _config("defaults: [size: small, _self_]\nenv: {A: N}\n" + PLAIN),
    "conf/size/small.yaml": _config(GLOBAL + "nodes: N"),
    "conf/size/large.yaml": _config(GLOBAL + "nodes: 1N"),
    "src/train.py": _config("print(N)"),
    "needs.txt": _config("numpy==N"),
    "ds.json": _config('{"train_micro_batch_size_per_gpu": N}'),
}
# These come and go. A config beside a job hides the project's.
LATER = {
    "conf/extra/one.yaml": _config(GLOBAL + "max_restarts: N"),
    "jobs/dev/size/small.yaml": _config(GLOBAL + "nodes: 2N"),
    "jobs/dev/f.yaml": _job("jobs/dev/f.yaml"),
    "src/more.py": _config("print(N)"),
    ".dcompileignore": st.just("more.py"),
}
_EDIT = st.one_of(
    [st.tuples(st.just(path), texts) for path, texts in (FILES | LATER).items()]
    + [st.tuples(st.just(path), st.none()) for path in (*list(FILES)[:5], *LATER)]
)


def contents(root):
    return {
        str(path.relative_to(root)): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


@settings(max_examples=settings.default.max_examples * 2 // 3)
@given(
    first=st.fixed_dictionaries(FILES),
    steps=st.lists(st.lists(_EDIT, min_size=1, max_size=2).map(dict), min_size=2, max_size=4),
)
def test_it_gives_the_same_folder_as_a_whole_build(folder, monkeypatch, first, steps):
    monkeypatch.setattr(git, "has_known", lambda path: True)  # as if each step were committed
    sides = ("part", "whole")
    for side in sides:
        shutil.rmtree(folder / side, ignore_errors=True)
        folder.write({f"{side}/{path}": text for path, text in first.items()})
    # As in a commit that was refused, the files stay among the changed until a build passes.
    changed = set(first) if sum(folder.cli("build", "-C", s).status for s in sides) else set()
    for step in steps:
        for path, text in step.items():
            for side in sides:
                if text:
                    folder.write({f"{side}/{path}": text})
                elif (folder / side / path).exists():
                    (folder / side / path).unlink()
                    changed.add(path)
            changed |= {path} if text else set()
        part = folder.cli("build", "-C", "part", *sorted(changed))
        whole = folder.cli("build", "-C", "whole")
        assert part.status == whole.status, part.err + whole.err
        assert contents(folder / "part/rendered") == contents(folder / "whole/rendered")
        changed = changed if part.status else set()


@pytest.fixture
def project(folder):
    folder.write({"dcompile.yaml": "targets: [k8s]", "conf/size/small.yaml": GLOBAL + "nodes: 2"})
    for name in "abcd":
        folder.job(
            f"name: {name}\n" + "defaults: [size: small]" * (name > "b"), f"jobs/{name}.yaml"
        )
    assert folder.cli("build").status == 0
    return folder


@pytest.mark.parametrize(
    ("file", "jobs"),
    [("jobs/a.yaml", "a"), ("conf/size/small.yaml", "cd"), ("dcompile.yaml", "abcd")],
)
def test_only_the_jobs_that_use_a_file_are_compiled(project, monkeypatch, file, jobs):
    compiled, compile_all = [], Batch.compile
    monkeypatch.setattr(
        Batch, "compile", lambda self, paths: compiled.extend(paths) or compile_all(self, paths)
    )
    assert project.cli("build", file).status == 0
    assert [path.stem for path in compiled] == list(jobs)


def test_it_sees_a_deletion_and_a_duplicate_name_that_it_is_not_given(project):
    (project / "jobs/b.yaml").unlink()
    assert "1 removed" in project.cli("build", "jobs/a.yaml").err
    project.job("name: c", "jobs/a.yaml")
    assert "[duplicate-name]" in project.cli("build", "jobs/a.yaml").err


def test_a_deleted_job_stands_for_those_that_it_was_the_base_of(project):
    project.job("defaults: [a, _self_]\nname: e", "jobs/e.yaml")
    assert project.cli("build").status == 0
    (project / "jobs/a.yaml").unlink()
    assert "jobs/e.yaml:1:" in project.cli("build", "jobs/a.yaml").err


def test_a_link_out_of_the_shipped_folder_stands_for_the_job(project):
    project.write({"lib/util.py": "a = 1", "src/train.py": "pass"})
    project.job("name: e\ncode: ../src\nship_code: true", "jobs/e.yaml")
    assert project.cli("build").status == 0
    (project / "src/util.py").symlink_to("../lib/util.py")
    assert "is a link to" in project.cli("build", "src/util.py").err


def test_a_rendered_file_stands_for_its_job(project):
    manifest = "rendered/k8s/b/manifest.yaml"
    before = (project / manifest).read_text()
    project.write({manifest: before + "# edited"})
    assert project.cli("build", "--check", manifest).status == 1
    assert project.cli("build", manifest).status == 0
    assert (project / manifest).read_text() == before


@pytest.mark.parametrize(
    ("word", "said"), [("jobs/aa.yaml", "jobs/a.yaml"), ("nodes=2", "takes no override")]
)
def test_a_word_that_is_no_file_is_an_error(project, word, said):
    status, _, err = project.cli("build", word)
    assert (status, said in err) == (2, True)
