"""`layout: folders`."""

import pytest

FOLDERS = "targets: [k8s, sagemaker]\nlayout: folders"
FLAT = "targets: [k8s, sagemaker]"
SAGEMAKER = {"role": "arn:aws:iam::111122223333:role/r", "output_path": "s3://acme/out"}
IMAGE = "111122223333.dkr.ecr.us-east-1.amazonaws.com/train:1"


def add(folder, file, name):
    folder.job(file=file, name=name, sagemaker={**SAGEMAKER, "image": IMAGE})


def built(folder, *words):
    status, _, err = folder.cli("build", *words)
    assert status == 0, err
    root = folder / "rendered"
    return {str(p.relative_to(root)): p.read_text() for p in root.glob("*/**/*") if p.is_file()}


def test_changing_the_layout_moves_the_files_and_loses_none(folder):
    for file, name in (("prod/a", "a"), ("dev/nlp é/b", "b"), ("c", "c")):
        add(folder, f"jobs/{file}.yaml", name)
    folder.write({"dcompile.yaml": FLAT, "rendered/k8s/a/notes.txt": "mine"})
    flat = built(folder)
    folder.write({"dcompile.yaml": FOLDERS})
    nested = built(folder)
    assert sorted(name for name in nested if name.startswith("k8s")) == [
        "k8s/a/notes.txt",
        "k8s/c/manifest.yaml",
        "k8s/dev/nlp é/b/manifest.yaml",
        "k8s/prod/a/manifest.yaml",
    ]
    assert sorted(nested.values()) == sorted(flat.values())
    assert folder.cli("build", "--check").status == 0
    folder.write({"dcompile.yaml": FLAT})
    assert built(folder) == flat
    assert not (folder / "rendered/k8s/dev").exists()


def test_a_name_is_unique_within_its_folder(folder):
    add(folder, "jobs/dev/a.yaml", "sft")
    folder.job(file="jobs/prod/a.yaml", name="sft", targets=["k8s"], k8s={"namespace": "prod"})
    folder.write({"dcompile.yaml": FOLDERS})
    before = built(folder)
    assert folder.cli("check", "--strict").status == 0
    folder.write({"dcompile.yaml": FLAT})
    assert "[duplicate-name]" in folder.cli("build").err
    folder.write({"dcompile.yaml": FOLDERS})
    assert built(folder) == before
    add(folder, "jobs/dev/b.yaml", "sft")
    assert "[duplicate-name]" in folder.cli("build", "jobs/dev/b.yaml").err


def test_a_job_cannot_be_named_like_a_folder_beside_it(folder):
    folder.write({"dcompile.yaml": FOLDERS})
    add(folder, "jobs/prod/a.yaml", "a")
    add(folder, "jobs/b.yaml", "prod")
    assert "[duplicate-name]" in folder.cli("build").err


@pytest.mark.parametrize(
    ("jobs", "file", "rendered"),
    [
        ("['runs/**/*.yaml']", "runs/prod/a.yaml", "prod/a"),
        ("['dev/*.yaml', 'prod/*.yaml']", "prod/a.yaml", "prod/a"),
        ("['jobs/prod/*.yaml']", "jobs/prod/a.yaml", "prod/a"),
    ],
)
def test_the_folders_start_where_the_patterns_do(folder, jobs, file, rendered):
    folder.write({"dcompile.yaml": f"{FOLDERS}\njobs: {jobs}"})
    add(folder, file, "a")
    assert f"k8s/{rendered}/manifest.yaml" in built(folder)


def test_azure_ml_still_finds_the_code(folder):
    folder.write({"dcompile.yaml": "targets: [azureml]\nlayout: folders", "src/train.py": ""})
    folder.job(file="jobs/prod/a.yaml", name="a", code="../../src")
    [(name, text)] = built(folder).items()
    [code] = [line.split()[1].strip('"') for line in text.splitlines() if line.startswith("code:")]
    assert ((folder / "rendered" / name).parent / code).resolve() == (folder / "src").resolve()
