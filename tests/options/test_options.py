import numpy as np
import pytest

from advaudit.cli.group import cli
from advaudit.errors import InputError
from advaudit.options import DECLARATIONS, DataOptions, Options


def test_the_command_line_has_every_option_with_the_default_of_python():
    context = cli.commands["bound"].make_context("bound", ["model", "data", "--eps", "0"])
    given = {name: value for name, value in context.params.items() if name in DECLARATIONS}
    assert DECLARATIONS.keys() - given.keys() == {"keep_examples"}  # --adversarial sets it
    assert Options.from_keywords(**given) == Options()


def test_a_curve_takes_the_same_options_on_the_command_line_and_in_python():
    flags = {param.name for param in cli.get_command(None, "curve").params}
    assert DECLARATIONS.keys() - flags == {name for name, one in DECLARATIONS.items() if one.audit_only}


def test_values_take_their_normal_form():
    options = Options.from_keywords(
        eps="1/4", norm=np.inf, clip=[0, "2"], mean=np.ones((2, 1, 1)), drop="a,b", classes="a, b", seed=3.0
    )
    data = DataOptions(mean=(1.0, 1.0), drop=("a,b",), classes=("a", "b"), seed=3)
    assert options == Options(eps=0.25, norm="inf", clip=(0.0, 2.0), data=data)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("eps", True),
        ("eps", "1/0"),
        ("limit", 1.5),
        ("std", "1,0"),
        ("clip", (1, 0)),
        ("stop_early", "false"),
    ],
)
def test_a_bad_value_names_its_option(name, value):
    with pytest.raises(InputError, match=f"^--{name.replace('_', '-')}: "):
        Options.from_keywords(**{name: value})


def test_files_are_the_inputs_that_an_output_must_not_overwrite():
    assert Options.from_keywords(labels="y.csv", feature_scale="std").files == ["y.csv"]
    assert Options.from_keywords(feature_scale=[1, 2], config="a.toml").files == ["a.toml"]
