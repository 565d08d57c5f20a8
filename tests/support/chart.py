"""Helm, and the chart in deploy/."""

import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
STANDALONE = {"mode": "standalone", "tls": {"secretName": "server-tls"}}


class HelmError(Exception):
    pass


def helm(*arguments, values=None):
    """`values` is a mapping, or the text of a values file."""
    command = ["helm", *map(str, arguments), *["--values", "-"] * (values is not None)]
    text = values if isinstance(values, str) else json.dumps(values)
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=400)
    if result.returncode:
        raise HelmError(result.stderr)
    return result.stdout


class Rendering(list):
    """The chart's objects, made without a cluster."""

    def __init__(self, values=None, kube="1.34.3", release="scalebridge"):
        options = ("--namespace", "kube-system", "--kube-version", kube)
        text = helm("template", release, CHART, *options, values=values or {})
        super().__init__(filter(None, yaml.safe_load_all(text)))

    def all(self, kind):
        return [each for each in self if each["kind"] == kind]

    def one(self, kind, name="scalebridge"):
        (found,) = (each for each in self.all(kind) if each["metadata"]["name"] == name)
        return found

    @property
    def pod(self):
        return self.one("Deployment")["spec"]["template"]

    @property
    def config(self):
        return self.one("ConfigMap")["data"]["scalebridge.yaml"]

    @property
    def flags(self):
        return self.pod["spec"]["containers"][0]["args"]
