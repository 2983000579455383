import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

from advaudit.bounds.minimax.section import theorem_section
from advaudit.report import examples, html
from advaudit.results.evidence import Example
from advaudit.results.formatting import number, plain
from tests.report.cases import NAMES, digits_report, renamed


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.source = html.render(report)
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def pixels(uri):
    return imread(io.BytesIO(base64.b64decode(uri.partition(",")[2])))[..., :3]


def showing(original, adversarial, model_shape=None):
    """How the page would show this one example."""
    report = digits_report()
    found = (Example(0, 0, 1, original, adversarial),)
    evidence = replace(report.evidence, examples=found, input_shape=original.shape)
    model = replace(report.model, input_shape=model_shape or (original.size,))
    return examples.show(replace(report, model=model, evidence=evidence))[0]


def test_the_page_holds_the_evidence_and_needs_nothing_else():
    report = digits_report(max_risk=0.05)
    page = Page(report)
    for fact in (
        "Gate failed",
        report.model.sha256,
        report.data.sha256,
        f"torch {report.run.versions['torch']}",
        number(report.theorem1.terms.complexity, "up"),
        number(report.model.layers[0].spectral_norm),
        *report.assumptions,
    ):
        assert fact in page.text
    assert (page.tags.count("svg"), page.tags.count("img")) == (4, 3 * len(report.evidence.examples))
    links = [value for key, value in page.attributes if key.endswith(("src", "href"))]
    assert links
    assert all(link.startswith(("data:image/png", "#")) for link in links)
    assert not {"script", "link", "iframe"} & set(page.tags)
    assert "complian" not in page.text.lower()


def test_names_add_no_markup():
    name = " ".join(NAMES)
    page = Page(renamed(digits_report(), name))
    ordinary = Page(renamed(digits_report(), "name"))
    assert page.tags == ordinary.tags
    assert [key for key, _ in page.attributes] == [key for key, _ in ordinary.attributes]
    assert page.text.count(plain(name)) >= 40
    page.source.encode()


def test_missing_and_extreme_numbers_are_drawn():
    report = digits_report(eps=0, training_data=True)
    terms = replace(report.theorem1.terms, complexity=1.7e308, lambda_range=None, empirical_risk=1e-300)
    theorem = replace(report.theorem1, terms=terms, total=None, rigorous_total=None, class_selection=None)
    layers = (replace(report.model.layers[0], spectral_norm=0.0, frobenius_norm=float("inf")),) * 30
    model = replace(report.model, layers=layers)
    report = replace(report, theorem1=theorem, model=model, per_class=report.per_class * 3)
    page = Page(replace(report, sections=(theorem_section(report),)))
    assert "1.7e+308" in page.text
    assert "None was found" in page.text
    assert "Show the other 10" in page.text
    assert "That is the uniform bound" in page.text and "can get between" not in page.text


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["hwc", "chw"])
@pytest.mark.parametrize("flat", [False, True])
def test_a_colour_image_is_shown_as_it_looks(axes, flat):
    down, across = np.mgrid[0:1:12j, 0:1:12j]
    image = np.stack([down, 1 - across, down * across], -1)
    stored = image.transpose(axes).ravel() if flat else image.transpose(axes)
    pictures = showing(stored, stored / 2).pictures
    assert pixels(pictures.original) == pytest.approx(image, abs=0.005)
    assert pixels(pictures.adversarial) == pytest.approx(image / 2, abs=0.005)


def test_flat_data_takes_the_models_shape():
    image = np.random.default_rng(0).random((5, 7))
    shown = showing(image.ravel(), image.ravel() / 2, (1, 5, 7))
    assert pixels(shown.pictures.original)[..., 0] == pytest.approx(image, abs=0.01)


def test_a_table_with_a_square_number_of_columns_is_no_image():
    original = np.random.default_rng(0).random(100)
    moved = original.copy()
    moved[[7, 3]] += [0.5, -0.2]
    shown = showing(original, moved.astype(np.float32))
    assert shown.pictures is None
    assert (len(shown.cells), shown.unseen) == (2, 0)
    assert [feature.name for feature in shown.cells] == ["feature 7", "feature 3"]
    assert shown.cells[1][1:] == (f"{original[3]:.4g}", f"{moved[3]:.4g}", "-0.2")
