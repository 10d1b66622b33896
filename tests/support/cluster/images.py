"""The cluster's two images, made without a registry or Docker.

The test image is little but links. The machine's /usr and our Python packages are mounted into each
container, read-only, so pip installs into the container alone. An editable dcompile is not there.
"""

import hashlib
import io
import json
import platform
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

from tests.support.cluster.layout import IMAGE, SANDBOX_IMAGE
from tests.support.folder import NO_SPINNING

# Not their path on the machine, which may be under a folder that a pod's volume hides, such as /tmp.
_PACKAGES = "/opt/packages"
_COLLECT_LESS = Path(__file__).parents[1] / "collect_less.pth"
_SCRIPTS = {"pip": "pip._internal.cli.main", "torchrun": "torch.distributed.run"}


def mounts():
    """For the runtime's base spec."""
    sources = {folder: folder for folder in ("/usr", "/etc/alternatives", sys.base_prefix)}
    sources[_PACKAGES] = sysconfig.get_path("purelib")
    return [
        {"type": "bind", "source": source, "destination": folder, "options": ["rbind", "ro"]}
        for folder, source in sorted(sources.items())
    ]


def sandbox_image():
    program = Path(shutil.which("catatonit")).read_bytes()
    return _image(SANDBOX_IMAGE, {"Entrypoint": ["/catatonit", "-P"]}, {"catatonit": program})


def job_image():
    files = {
        **{name: Path("usr", name) for name in ("bin", "lib", "lib64", "sbin")},
        **{f"opt/python/{name}": content for name, content in _python().items()},
        "etc/passwd": b"root:x:0:0::/root:/bin/bash\n",
        "etc/group": b"root:x:0:\n",
        "root/.profile": b"",
        "tmp/.empty": b"",
    }
    env = {"PATH": "/opt/python/bin:/usr/bin", **NO_SPINNING}
    config = {"Env": [f"{name}={value}" for name, value in env.items()], "WorkingDir": "/workspace"}
    return _image(IMAGE, config, files)


def _python():
    """A Python with an empty site-packages of its own, which also sees our packages."""
    library = Path(sysconfig.get_path("stdlib"))
    own = f"lib/{library.name}"
    files = {
        "bin/python": Path(sys.executable).read_bytes(),
        "bin/python3": Path("python"),
        **{f"lib/{path.name}": path for path in library.parent.glob("libpython*")},
        **{f"{own}/{path.name}": path for path in sorted(library.iterdir())},
        # As in pytorch/pytorch:2.13.0, a plain `pip install` is refused (PEP 668).
        f"{own}/EXTERNALLY-MANAGED": b"[externally-managed]\n",
        f"{own}/site-packages/machine.pth": _PACKAGES.encode(),
        f"{own}/site-packages/{_COLLECT_LESS.name}": _COLLECT_LESS.read_bytes(),
    }
    files.pop(f"{own}/site-packages", None)
    for name, module in _SCRIPTS.items():
        script = f"#!/opt/python/bin/python\nfrom {module} import main\nraise SystemExit(main())\n"
        files[f"bin/{name}"] = script.encode()
    return files


def _image(name, config, files):
    """An archive of one layer, as `docker save` writes it."""
    layer = _tar(files)
    description = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    index = [{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]
    documents = {"manifest.json": index, "config.json": description}
    return _tar({"layer.tar": layer, **{k: json.dumps(v).encode() for k, v in documents.items()}})


def _tar(files):
    """Bytes become a file, and a path a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
