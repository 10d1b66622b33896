import os


def assert_current(path, text):
    """`make generate` rewrites the file in place of comparing it."""
    if os.environ.get("DCOMPILE_REGENERATE"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    assert path.read_text("utf-8") == text, "run `make generate`, and review the diff"
