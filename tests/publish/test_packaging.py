"""environment.yml and pyproject.toml describe the same environment."""

import tomllib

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
    listed = bounds([*conda, *pip["pip"]])
    for name, specifier in listed.items():
        assert {bound.operator for bound in specifier} == {">=", "<"}, name
    assert project["requires-python"] in map(str, listed.pop("python"))
    del listed["pip"]
    assert listed == bounds([*project["dependencies"], *extras])
    assert not {"torch", "jupyter-book", "jupyterlab"} & set(bounds(project["dependencies"]))
