"""Adapt a target for a rehearsal: the same files, but with this machine's folders and GPUs."""

from __future__ import annotations

from dataclasses import replace

from dcompile.diagnostics.problems import Problem
from dcompile.job import Job, Mount
from dcompile.machines.catalogue import Catalogue, Machine
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.needs import Needs
from dcompile.runner.local import local_folder
from dcompile.targets import target
from dcompile.targets.gpu_sources import UNKNOWN, GpuSource


class LocalTarget:
    """A real target, with this machine's folders and GPUs in place of the platform's."""

    def __init__(self, name: str, asked: Job, cpu_only: bool) -> None:
        self._target, self._asked, self._cpu_only = target(name), asked, cpu_only
        self.folders = {
            mount.variable: local_folder(asked, mount, uri.text)
            for mount in asked.mounts
            if (uri := mount.uri_for("local"))
        }

    def job(self, fitted: Job) -> Job:
        """Return the job without its workdir, mount paths, requirements and fast network."""
        mounts = tuple(mount._replace(path=None) for mount in fitted.mounts)
        return fitted.everywhere(
            lambda job: replace(
                job, workdir=None, mounts=mounts, requirements=None, interconnect="tcp"
            )
        )

    def machine(self, job: Job, catalogue: Catalogue, problems: list[Problem]) -> Machine | None:
        """Return the machine that the job gets before it is shrunk, without its accelerators.

        There may be no machine type for the shrunk job.
        """
        role = next((each for each in self._asked.roles.values() if each.key == job.scope), None)
        machine = self._target.machine(role.job if role else self._asked, catalogue, [])
        return machine and machine.with_count(0)

    def gpu_source(self, job: Job, catalogue: Catalogue) -> GpuSource | None:
        """Report what the real target would, so that a lack of GPUs here changes no variable."""
        return None if self._cpu_only else UNKNOWN

    def capabilities(self, job: Job, needs: Needs) -> Capabilities:
        capabilities = self._target.capabilities(job, needs)

        def mount(mount: Mount, uri: str) -> str | None:
            return capabilities.features.mount(mount, uri) and self.folders[mount.variable]

        # The nodes inherit the caller's secrets, and must not ask a cloud's token service.
        store = capabilities.features.secret_store
        store = store and store._replace(fetch=lambda addresses: ())
        features = capabilities.features._replace(mount=mount, secret_store=store)
        return capabilities._replace(features=features)
