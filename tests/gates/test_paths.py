import pytest

from advaudit.gates.conditions import Condition
from advaudit.gates.paths import lookup

DOCUMENT = {"risk": None, "per_class": [{"n": 3}], "searched": True}


def test_a_field_inside_a_null_section_is_null():
    assert lookup(DOCUMENT, "per_class.0.n") == 3
    assert lookup(DOCUMENT, "risk.upper") is None


@pytest.mark.parametrize("path", ["other", "per_class.1.n", "per_class.n", "per_class.0.n.more"])
def test_an_absent_field_is_an_error(path):
    with pytest.raises(LookupError):
        lookup(DOCUMENT, path)


@pytest.mark.parametrize("path", ["risk.upper", "per_class.1.n", "searched", "per_class"])
@pytest.mark.parametrize("relation", ["<=", ">="])
def test_a_condition_without_its_number_never_holds(path, relation):
    assert not Condition(path, path, relation, 1).holds(DOCUMENT)
