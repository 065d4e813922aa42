"The project as a whole: the export, the README, the site, the built package and start-up."

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from configparser import ConfigParser
from importlib.metadata import distributions, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT, BIN = Path(__file__).parent.parent, Path(sys.executable).parent
UV = ROOT / ".tools/bin/uv"
needs_quarto = pytest.mark.skipif(not shutil.which("quarto"), reason="needs Quarto: run `make quarto`")
needs_uv = pytest.mark.skipif(not UV.exists(), reason="needs uv: run `make test`")


def run_command(*command, cwd=None, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def checkout(tmp_path):
    "A copy of the sources, so that no check changes the real ones."
    made = shutil.ignore_patterns(".*", "_proc", "_docs", "__pycache__", "runs", "dist")
    return shutil.copytree(ROOT, tmp_path / "rlnb", symlinks=True, ignore=made)


def read_modules(root):
    return {path.relative_to(root): path.read_text("utf-8") for path in (root / "rlnb").rglob("*.py")}


def test_the_package_is_what_the_notebooks_export(checkout):
    shutil.rmtree(checkout / "rlnb")
    run_command(BIN / "nbdev-export", cwd=checkout)
    exported, committed = read_modules(checkout), read_modules(ROOT)
    stale = sorted(
        str(path) for path in exported.keys() | committed.keys() if exported.get(path) != committed.get(path)
    )
    assert not stale, "rlnb/ is out of step with nbs/. Run `make export`."


def test_notebooks_store_no_logs_or_local_paths():
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        outputs = [out for cell in json.loads(path.read_bytes())["cells"] for out in cell.get("outputs", [])]
        assert not [out for out in outputs if out.get("name") == "stderr" or out["output_type"] == "error"], (
            path
        )
        assert str(ROOT) not in str(outputs) and "/tmp/" not in str(outputs), path


def test_settings_ini_is_the_source_of_the_metadata():
    ini = ConfigParser()
    ini.read(ROOT / "settings.ini")
    assert metadata("rlnb")["Version"] == ini["project"]["version"]
    required = {
        Requirement(line) for line in metadata("rlnb").get_all("Requires-Dist") if "extra ==" not in line
    }
    assert required == set(map(Requirement, ini["project"]["requirements"].split()))
    assert set(metadata("rlnb").get_all("Provides-Extra")) == set(ini["extras"])


def test_pip_accepts_the_pins():
    "uv ignores an upper bound in Requires-Python, and pip does not."
    pins = {pin.name: pin for pin in map(Requirement, (ROOT / "constraints.txt").read_text().splitlines())}
    uv_settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["uv"]
    for constraint in map(Requirement, uv_settings["constraint-dependencies"]):
        assert str(pins[constraint.name].specifier).removeprefix("==") in constraint.specifier
    for package in distributions():
        if (pin := pins.get(canonicalize_name(package.name))) and package.version in pin.specifier:
            assert platform.python_version() in SpecifierSet(package.metadata.get("Requires-Python", "")), pin


def test_import_and_help_need_no_heavy_library():
    script = "import sys, rlnb.lab.cli; print({'tensorflow', 'keras', 'pandas', 'nbdev'} & set(sys.modules))"
    assert run_command(sys.executable, "-c", script).stdout == "set()\n"
    result = run_command(BIN / "rlnb", "--help")
    assert "train" in result.stdout and "evaluate" in result.stdout and not result.stderr


def test_type_checkers_see_every_public_name():
    import rlnb

    seen = re.findall(r"(\w+) as \1\b", (ROOT / "rlnb/__init__.py").read_text("utf-8"))
    assert set(seen) == set(rlnb.__all__)
    assert (ROOT / "rlnb/py.typed").exists()


def build_an_agent(python, directory):
    code = f"import rlnb; rlnb.RDPG('rlnb/Tank-v0'); assert rlnb.__file__.startswith({str(directory)!r})"
    run_command(python, "-c", code, cwd=directory)


def run_readme_example(python, directory):
    example = re.search(r"``` python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    check = (
        f"assert rlnb.__file__.startswith({str(directory)!r}) and agent.evaluate(30)['return'].mean() > -220"
    )
    ours = ("TF_", "XLA_", "KERAS_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    assert "absl" not in run_command(python, "-c", f"{example}\n{check}", cwd=directory, env=env).stderr


@needs_uv
@pytest.mark.parametrize("check", [build_an_agent, pytest.param(run_readme_example, marks=pytest.mark.slow)])
def test_a_wheel_works(check, checkout, tmp_path):
    "It borrows this environment's libraries. The slow test below installs its own."
    run_command(UV, "build", "--quiet", "--out-dir", tmp_path / "dist", cwd=checkout)
    venv.create(clean := tmp_path / "clean", symlinks=True)
    run_command(UV, "pip", "install", "--no-deps", "--python", clean, *(tmp_path / "dist").glob("*.whl"))
    next(clean.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    check(clean / "bin/python", clean)


@pytest.mark.slow
@needs_uv
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_readme_example(source, checkout, tmp_path):
    run_command(UV, "build", "--quiet", "--out-dir", tmp_path / "dist", cwd=checkout)
    venv.create(clean := tmp_path / "clean", symlinks=True, with_pip=True)
    package = next((tmp_path / "dist").glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    pins = ["-c", ROOT / "constraints.txt"] if source == "wheel" else []
    run_command(clean / "bin/pip", "install", "--quiet", *pins, package)
    run_readme_example(clean / "bin/python", clean)


@needs_quarto
def test_the_readme_is_the_front_page(checkout):
    (checkout / "README.md").write_text("")
    os.utime(checkout / "README.md", (0, 0))
    run_command(BIN / "nbdev-readme", cwd=checkout)
    assert (checkout / "README.md").read_text("utf-8") == (ROOT / "README.md").read_text("utf-8"), (
        "Run `make readme`."
    )
