"""Operates the HTML reports with real key presses and clicks."""

from collections.abc import Callable
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

OpenReport = Callable[..., Page]


@pytest.fixture
def diff_page(open_report: OpenReport) -> Page:
    """The README's example."""
    return open_report("diff", "samples/base", "samples/tuned")


@pytest.fixture
def audit_page(open_report: OpenReport, model_directory: Path) -> Page:
    return open_report("audit", *(model_directory / name for name in ["damaged", "other", "truncated"]))


def read_column(page: Page, heading: str) -> list[str]:
    """Returns the visible cells under `heading` in the table of tensors."""
    index = page.locator(".tensors th").all_text_contents().index(heading)
    return page.locator(f".tensors td:nth-child({index + 1})").all_text_contents()


def find_cell(scope: Page | Locator, row_label: str, column: int) -> Locator:
    return scope.locator(f'table.heat tr:has(th:text-is("{row_label}")) td').nth(column)


def press_keys(page: Page, *keys: str) -> None:
    for key in keys:
        page.keyboard.press(key)


def test_tab_visits_every_control_in_both_directions(diff_page: Page) -> None:
    controls = diff_page.locator('td[tabindex="0"], input, button:visible').all()
    assert len(controls) == 10
    for control in controls:
        press_keys(diff_page, "Tab")
        expect(control).to_be_focused()
    press_keys(diff_page, "Shift+Tab", "Shift+Tab")
    expect(controls[-3]).to_be_focused()


def test_sorting_by_keyboard_keeps_the_focus(diff_page: Page) -> None:
    diff_page.locator(".tensors input").click()
    press_keys(diff_page, "Tab", "Enter")
    assert read_column(diff_page, "name")[:2] == ["lm_head.weight", "model.embed_tokens.weight"]
    press_keys(diff_page, "Space")
    assert read_column(diff_page, "name")[0] == "model.norm.weight"
    press_keys(diff_page, "Tab", "Tab", "Enter", "Enter")
    assert read_column(diff_page, "rel_l2")[0] == "0"
    expect(diff_page.get_by_role("button", name="rel_l2")).to_be_focused()


def test_show_more_keeps_the_focus_in_the_table(diff_page: Page) -> None:
    diff_page.get_by_role("button", name="Show more").press("Enter")
    assert len(read_column(diff_page, "name")) == 39
    expect(diff_page.locator(".tensors :focus")).to_have_text("39 of 39 rows")


def test_heat_map_by_keyboard(diff_page: Page) -> None:
    press_keys(diff_page, "Tab", "ArrowUp", "ArrowLeft", "ArrowDown", "ArrowRight", "ArrowRight")
    expect(diff_page.locator(".status")).to_contain_text("mlp.down_proj.weight")
    press_keys(diff_page, "Enter")
    assert read_column(diff_page, "name") == ["model.layers.2.mlp.down_proj.weight"]
    press_keys(diff_page, "Escape")
    expect(find_cell(diff_page, "mlp.down_proj.weight", 2)).to_be_focused()
    assert len(read_column(diff_page, "name")) == 39


def test_click_lists_an_unchanged_cell_after_sorting_and_filtering(diff_page: Page) -> None:
    diff_page.get_by_role("button", name="name").click()
    diff_page.locator(".tensors input").press_sequentially("q_proj")
    find_cell(diff_page, "input_layernorm.weight", 1).click()
    assert read_column(diff_page, "name") == ["model.layers.1.input_layernorm.weight"]
    assert read_column(diff_page, "status") == ["equal"]
    expect(diff_page.locator(".tensors input")).to_have_value("")
    diff_page.get_by_role("button", name="Show all tensors").click()
    assert len(read_column(diff_page, "name")) == 39


def test_filter_matches_the_labels_of_the_page(diff_page: Page) -> None:
    search = diff_page.locator(".tensors input")
    for label, row_count in {"model.layers.*.input_layernorm": 4, "model.layers.*": 36, "model.norm.weight": 1}.items():
        expect(diff_page.get_by_text(label).first).to_be_visible()
        search.fill(label)
        assert len(read_column(diff_page, "name")) == row_count
    search.fill("q_proj(")
    assert read_column(diff_page, "name") == []


def test_filter_agrees_with_the_rows_after_back(diff_page: Page, tmp_path: Path) -> None:
    other_page = tmp_path / "other.html"
    other_page.write_text("<!DOCTYPE html><title>Other</title>")
    diff_page.locator(".tensors input").press_sequentially("v_proj")
    assert len(read_column(diff_page, "name")) == 4
    diff_page.goto(other_page.as_uri())
    diff_page.go_back()
    text = diff_page.locator(".tensors input").input_value()
    assert (text, len(read_column(diff_page, "name"))) in [("", 10), ("v_proj", 4)]


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_key_covers_the_color_and_value_of_each_cell(diff_page: Page, color_scheme: str) -> None:
    diff_page.emulate_media(color_scheme=color_scheme)
    key = diff_page.locator(".key > span").evaluate_all(
        "entries => entries.map(it => [getComputedStyle(it.firstChild).backgroundColor, it.textContent])"
    )
    bounds_by_color = {color: [float(bound) for bound in text.split("to")] for color, text in key}
    assert len(bounds_by_color) == len(key) > 8
    cells = diff_page.locator("td[title]").evaluate_all(
        "cells => cells.map(it => [getComputedStyle(it).backgroundColor, it.title])"
    )
    assert len(cells) == 39
    for color, title in cells:
        assert bounds_by_color[color][0] <= float(title.split(": ")[-1]) <= bounds_by_color[color][-1]


def test_audit_gives_advice_and_keeps_names_as_text(audit_page: Page) -> None:
    expect(audit_page.get_by_text("Repair or re-download the file")).to_be_visible()
    expect(audit_page.get_by_text("Go back to the last checkpoint")).to_be_visible()
    name = "<img src=x onerror=alert(1)>&amp;"
    find_cell(audit_page, name, 0).click()
    assert read_column(audit_page, "name") == [name]
    assert audit_page.locator("img").count() == 0


def test_cell_lists_its_own_model_and_marks_non_finite_tensors(audit_page: Page) -> None:
    find_cell(audit_page.locator(".panel", has_text="damaged"), "experts.*.w", 1).click()
    assert read_column(audit_page, "checkpoint") == ["damaged/model.safetensors"] * 3
    assert read_column(audit_page, "nonfinite") == ["1", "64", ""]
    assert audit_page.locator(".tensors tr.nonfinite").count() == 2
    find_cell(audit_page.locator(".panel", has_text="other/"), "layer 1", 2).click()
    assert read_column(audit_page, "checkpoint") == ["other/model.safetensors"]
    assert read_column(audit_page, "name") == ["layers.1.experts.2.w"]


def test_narrow_page_does_not_scroll_horizontally(audit_page: Page) -> None:
    audit_page.set_viewport_size({"width": 360, "height": 640})
    assert audit_page.evaluate("document.documentElement.scrollWidth") == 360


def test_run_charts_have_a_line_for_each_run(open_report: OpenReport, model_directory: Path) -> None:
    page = open_report("diff", "--consecutive", model_directory / "runs")
    assert page.locator(".legend > span").all_text_contents() == ["a", "b", "NaN or Inf"]
    chart = page.get_by_role("img", name="L2 norm of the weights")
    assert chart.locator("text").all_text_contents()[-4:] == ["200", "300", "400", "500"]
    assert [line.locator("circle").count() for line in chart.locator("> g").all()] == [3, 2]
    assert chart.locator("g:has(> .cross)").all_text_contents() == ["a, step 500: NaN or Inf"]
    assert page.locator("summary").all_text_contents() == [
        "a/checkpoint-*/model.safetensors (NaN or Inf)",
        "b/checkpoint-*/model.safetensors",
    ]


def test_relatives_names_models_without_relatives(open_report: OpenReport) -> None:
    page = open_report("relatives", "samples/base", "samples/tuned", "samples/convnet")
    models = page.locator('h2:text-is("Models without relatives") + section td')
    assert models.all_text_contents() == ["convnet/model.safetensors"]
    page.locator("summary").focus()
    press_keys(page, "Tab", "ArrowDown", "ArrowLeft")
    expect(page.locator(".status")).to_contain_text("2: tuned/model.safetensors")
    press_keys(page, "Shift+Tab", "Enter")
    expect(page.locator("table.heat")).to_be_hidden()
