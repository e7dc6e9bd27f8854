"""Check the Kubernetes manifests and the Dockerfile as far as can be done without running them."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import kubernetes_validate
import yaml

DIRECTORY = Path("deploy/kubernetes")
DEFINITION = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"


def make_strict(schema):
    """Forbid unknown fields in `schema`, which Kubernetes would drop silently."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" else {}
    closed = closed if "properties" in schema else {}
    return closed | {key: make_strict(part) for key, part in schema.items()}


def check_manifests():
    job = yaml.safe_load((DIRECTORY / "fit.yaml").read_text())
    definition = yaml.safe_load(distribution("dask-kubernetes").locate_file(DEFINITION).read_text())
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    jsonschema.Draft4Validator(make_strict(schema)).validate(job["spec"])
    cluster = job["spec"]["cluster"]["spec"]
    parts = [("Pod", part["spec"]) for part in (job["spec"]["job"], *cluster.values())]
    parts.append(("Service", cluster["scheduler"]["service"]))
    manifests = [{"apiVersion": "v1", "kind": kind, "spec": spec} for kind, spec in parts]
    for manifest in *manifests, yaml.safe_load((DIRECTORY / "volume.yaml").read_text()):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    for kind, spec in parts:
        if kind == "Pod":  # the commands exist
            command = spec["containers"][0]["args"][:2]
            subprocess.run([*command, "--help"], check=True, stdout=subprocess.DEVNULL)
            environment = {each["name"]: each["value"] for each in spec["containers"][0]["env"]}
            assert environment["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"


def check_dockerfile():
    """Build a wheel from only the files that the Dockerfile copies."""
    with tempfile.TemporaryDirectory() as root:
        for line in (DIRECTORY / "Dockerfile").read_text().splitlines():
            if line.startswith("COPY "):
                *sources, target = line.split()[1:]
                os.makedirs(root + target, exist_ok=True)
                for source in sources:
                    if os.path.isdir(source):
                        shutil.copytree(source, root + target, dirs_exist_ok=True)
                    else:
                        shutil.copy(source, root + target)
        build = ["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", root, f"{root}/src"]
        subprocess.run([sys.executable, *build], check=True)


if __name__ == "__main__":
    check_manifests()
    check_dockerfile()
    print("The manifests agree with their schemas, and the image's files build a wheel.")
