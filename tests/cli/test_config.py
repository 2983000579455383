from pathlib import Path

import pytest

from tests.cli.svm import BOUND, DATA, MODEL, report_of


def configure(settings):
    Path("pyproject.toml").write_text(f"[project]\nname = 'x'\n[tool.advaudit]\n{settings}\n")


def test_pyproject_supplies_defaults_and_flags_win(run):
    configure(
        'eps = "1/50"\nnorm = "inf"\nclip = [0, 1]\nmax_risk = 0.01\nrequire = ["data.n>=1"]\nmean = [0]'
    )
    result = run(*BOUND, "--max-risk", 0.9, "--json", "-")
    report = report_of(result)
    assert [report["threat"][name] for name in ("eps", "norm", "clip")] == [0.02, "inf", [0, 1]]
    assert [check["limit"] for check in report["gate"]["checks"]] == [0.9, 1]
    assert report["run"]["config"] == "pyproject.toml" and "pyproject.toml" in result.stderr


def test_a_flag_can_be_turned_off_again(run):
    configure("eps = 0.1\nnorm = 2\ntraining-data = true")
    assert not report_of(run(*BOUND, "--json", "-"))["data"]["held_out"]
    assert report_of(run(*BOUND, "--json", "-", "--no-training-data"))["data"]["held_out"]


def test_a_named_file_replaces_pyproject_and_its_paths_start_at_its_folder(run):
    configure("max-risk = 0")
    Path("ci").mkdir()
    Path("ci/audit.toml").write_text('eps = 0.1\njson = "out.json"')
    assert run(*BOUND, "--config", "ci/audit.toml").exit_code == 0
    assert Path("ci/out.json").exists()


def test_pyproject_is_found_from_a_subfolder(run, monkeypatch):
    configure("eps = 0.125")
    monkeypatch.chdir("sample_models")
    assert report_of(run("bound", Path(MODEL).name, Path(DATA).name, "--json", "-"))["threat"]["eps"] == 0.125


def test_settings_are_never_dropped_silently(run):
    configure("max-risk = 0")
    assert run(*BOUND, "--eps", 0.1, "--config", "").exit_code == 2
    Path("pyproject.toml").write_text("[[tool.advaudit]]\nmax-risk = 0")
    result = run(*BOUND, "--eps", 0.1)
    assert result.exit_code == 2 and "not a table" in result.stderr


def test_other_commands_leave_the_audits_exports_alone(run):
    configure('eps = 0.1\njson = "audit.json"')
    assert run("inspect", MODEL).exit_code == 0 and not Path("audit.json").exists()
    configure('json = "audit.json"\n[tool.advaudit.inspect]\njson = "layers.json"')
    assert run("inspect", MODEL).exit_code == 0 and Path("layers.json").exists()


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ("trust-pickle = true", "may not set"),
        ("[tool.advaudit.bound]\ntrust_pickle = true", "may not set"),
        ('cluster = "localhost:1"', "may not set"),
        ("max-rsk = 0.1", "Did you mean 'max-risk'"),
        ("[tool.advaudit.inspect]\nmax-risk = 0.1", "unknown key"),
        ("max-risk = 0.1\nmax_risk = 0.2", "twice"),
        ("max-risk = true", "max-risk"),
        ("delta = 2", "between 0 and 1"),
        ("clip = [0]", "clip"),
        ('stop-early = "no"', "true or false"),
        ('json = "pyproject.toml"', "overwrite the input"),
        ("eps = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_an_error_that_names_the_file(run, settings, complaint):
    configure(settings)
    result = run(*BOUND, "--eps", 0.1)
    assert result.exit_code == 2 and "pyproject.toml" in result.stderr and complaint in result.stderr


@pytest.mark.parametrize("nearer", ["", "[project]\nname = 'part'", "[tool.ruff]\nline-length = 99"])
def test_a_nearer_file_without_the_table_does_not_hide_the_gate(run, workspace, monkeypatch, nearer):
    configure("eps = 0.1\nmax-risk = 0")
    Path("a/b").mkdir(parents=True)
    for folder in ("a", "a/b"):
        Path(folder, "pyproject.toml").write_text(nearer)
    monkeypatch.chdir("a/b")
    arguments = "bound", workspace / MODEL, workspace / DATA, "--eps", 0.1
    assert run(*arguments).exit_code == 1
    Path("../.git").touch()  # a repository of its own, as a submodule is
    assert run(*arguments).exit_code == 0


@pytest.fixture
def inner(workspace, monkeypatch):
    """A repository inside the workspace, with links to a file outside it. Gives the audit to run there."""
    Path("kept.txt").write_text("kept")
    Path("repo/.git").mkdir(parents=True)
    monkeypatch.chdir("repo")
    for link, target in {"link": "../kept.txt", "std": "../kept.txt", "up": "..", "new": "../new"}.items():
        Path(link).symlink_to(target)
    return "bound", workspace / MODEL, workspace / DATA, "--eps", 0.1


@pytest.mark.parametrize("key", ["json", "markdown", "samples"])
@pytest.mark.parametrize(
    "name",
    ["../kept.txt", "{}/kept.txt", "link", "std", "up/kept.txt", "up/repo/../kept.txt", "new", ".git/config"],
)
def test_a_found_file_writes_nothing_outside_its_working_tree(run, workspace, inner, key, name):
    configure(f"{key} = '{name.format(workspace)}'")
    result = run(*inner)
    assert result.exit_code == 2 and "outside the working tree" in result.stderr
    assert (workspace / "kept.txt").read_text() == "kept" and not (workspace / "new").exists()


def test_a_found_file_writes_anywhere_inside_and_a_named_one_anywhere(run, workspace, inner, monkeypatch):
    Path("part").mkdir()
    monkeypatch.chdir("part")
    configure("json = '../audit.json'\nmarkdown = '-'\njunit = '/dev/null'")
    assert run(*inner).exit_code == 0 and Path("../audit.json").exists()
    configure("json = '../../audit.json'")
    assert run(*inner, "--config", "pyproject.toml").exit_code == 0 and (workspace / "audit.json").exists()
