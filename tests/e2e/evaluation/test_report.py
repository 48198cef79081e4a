"""The HTML report, in a real browser."""

import json
import re

import pytest
from typer.testing import CliRunner

from modsieve.cli.app import app

MARKUP = "<script>document.title='run'</script><img src=x> 😀 </p> {{ 7*7 }} clown &amp;"


@pytest.fixture(scope="module")
def report_path(labeled_file, write_jsonl, one_word_policy, two_word_policy):
    markup_row = {
        "id": "'\"><b>",
        "text": MARKUP,
        "labels": {"abuse": 0},
        "meta": {"channel": "<i>$x^$"},
        "community": '"><b>',
    }
    path = write_jsonl([*map(json.loads, labeled_file.read_text().splitlines()), markup_row])
    report_path = path.with_suffix(".html")
    arguments = ["eval", path, "--policy", two_word_policy, "--against", one_word_policy]
    arguments += ["--report", report_path]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return report_path


@pytest.fixture
def page(browser, report_path):
    """Open the report, and check afterwards that it loaded nothing else and raised no error."""
    page = browser.new_page(offline=True)
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.set_default_timeout(120_000)
    page.goto(report_path.as_uri())
    yield page
    page.close()
    assert requests == [report_path.as_uri()]
    assert errors == []


def test_section_order(page):
    sections = page.locator("section").evaluate_all("nodes => nodes.map(node => node.id)")
    assert sections[:4] == ["conclusion", "differences", "changes", "communities"]
    assert sections[4:] == ["quality", "slices", "errors", "cost", "exits"]


def test_conclusion_has_queue_interval(page):
    conclusion = page.inner_text("#conclusion")
    assert "“strict” changes the action on 9 of 51 posts" in conclusion
    assert re.search(r"queue grows by 50.0% \(95% interval \+\d+.\d% to \+\d+.\d%\)", conclusion)
    assert "it makes fewer errors" in conclusion


def test_first_screen_has_differences_and_changed_posts(page):
    assert "clown" in page.inner_text("#differences")
    assert page.locator("#changes article").first.bounding_box()["y"] < page.viewport_size["height"]


def test_groups_show_both_policies(page):
    assert "20.0% → 100.0%" in page.locator("#communities tr", has_text="kids").first.inner_text()
    assert "66.7% → 100.0%" in page.locator("#slices tr", has_text="chat").first.inner_text()


def test_charts_are_drawn(page):
    is_drawn = page.locator("img").evaluate_all("nodes => nodes.map(node => node.naturalWidth > 0)")
    assert is_drawn == [True] * 4


def test_errors_filter_by_kind(page):
    articles = page.locator("#errors article:visible")
    assert articles.count() == 7
    for kind, expected_count in [("missed", 4), ("false alarm", 3)]:
        page.select_option("#errors [name=kind]", kind)
        assert articles.count() == expected_count


def test_changes_filter_by_label_text_community(page):
    articles = page.locator("#changes article:visible")
    assert articles.count() == 9
    page.select_option("#changes [name=label]", "abuse")
    page.fill("#changes [name=search]", "YOU clown")
    assert articles.count() == 8
    assert page.inner_text("#changes output") == "8 of 9 posts"
    page.fill("#changes [name=search]", "")
    page.select_option("#changes [name=community]", '"><b>')
    assert articles.count() == 1


def test_markup_is_escaped(page):
    assert page.locator("#changes .text", has_text="😀").text_content() == MARKUP
    assert page.title() == "Evaluation of strict"
    assert "<i>$x^$" in page.inner_text("#slices")
    assert page.locator("b, i").count() == 0


def test_evidence_is_highlighted(page):
    text = page.locator("#changes .text", has_text="😀")
    assert text.locator("*").all_inner_texts() == ["clown"]


def test_page_fits_phone_width(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
