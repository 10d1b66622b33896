"""The vendors' own parsers. None of these makes a client, or looks for credentials."""

import json
import os

import yaml


def parse_vertex(files):
    from google.cloud.aiplatform_v1.types import CustomJob, CustomJobSpec
    from google.protobuf import json_format

    spec = json_format.ParseDict(yaml.safe_load(files["config.yaml"]), CustomJobSpec.pb()())
    request = json_format.ParseDict(json.loads(files["request.json"]), CustomJob.pb()())
    assert request.job_spec == spec
    return request


def parse_azureml(files, folder):
    """The REST body that the SDK would send. `load_job` alone checks far less."""
    from azure.ai.ml import load_job

    path = folder / "azure-job.yaml"
    path.write_text(files["job.yaml"], "utf-8")
    job = load_job(path)._to_job()
    job._validate()
    if not isinstance(job.environment, str):
        job.environment = "registered:1"
    return job._to_rest_object().as_dict()["properties"]


def parse_hostfile(text, folder):
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "triton"))
    from deepspeed.launcher.runner import fetch_hostfile

    (folder / "parsed-hostfile").write_text(text, "utf-8")
    return list(fetch_hostfile(str(folder / "parsed-hostfile")).items())
