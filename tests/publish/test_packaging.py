"""environment.yml and pyproject.toml describe the same environment."""

import shutil
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from ccm_lib.datasets.locations import project_dir

ON_PYPI = {"pytorch": "torch", "matplotlib-base": "matplotlib", "python-build": "build"}


def read(name):
    return (project_dir() / name).read_text(encoding="utf-8")


def bounds(lines):
    return {ON_PYPI.get(r.name, r.name): r.specifier for r in map(Requirement, lines)}


def test_the_two_lists_agree_and_have_both_bounds():
    project = tomllib.loads(read("pyproject.toml"))["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    *conda, pip = yaml.safe_load(read("environment.yml"))["dependencies"]
    assert pip["pip"].pop() == "--editable ."
    assert conda.pop(0) == "python=" + project["requires-python"].removeprefix(">=")
    listed = bounds([*conda, *pip["pip"]])
    for name, specifier in listed.items():
        assert {bound.operator for bound in specifier} == {">=", "<"}, name
    del listed["pip"]
    assert listed == bounds([*project["dependencies"], *extras])
    assert not {"torch", "jupyter-book", "jupyterlab"} & set(bounds(project["dependencies"]))


@pytest.mark.parametrize("old", [True, False])
def test_make_env_replaces_an_environment_only_if_its_python_is_too_old(
    tmp_path, old, skip_unless_strict
):
    if not shutil.which("make"):
        skip_unless_strict("make is not on PATH")
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "pyvenv.cfg").touch()
    for name in ("python", "ccm"):
        (tmp_path / ".venv" / "bin" / name).write_text(f"#!/bin/sh\nexit {int(old)}\n")
        (tmp_path / ".venv" / "bin" / name).chmod(0o755)
    command = ["make", "--dry-run", "--file", project_dir() / "Makefile", "env", "CONDA="]
    plan = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert ("venv --clear" in plan) == ("pip install" in plan) == old
