"""Links into the sample viewer, in Chromium and in Firefox. Both are driven with real clicks."""

import time

import pytest
from playwright.sync_api import sync_playwright
from report_pages import saying
from report_sweeps import program, sweep

from foveate.report.write import write_report

IDS_IN_VIEW = """[...document.querySelectorAll("article .id")].filter((id) => {
  const box = id.getBoundingClientRect();
  return box.top >= document.querySelector("nav").offsetHeight && box.bottom <= innerHeight;
}).map((id) => id.textContent)"""


class Chromium:
    def __init__(self, page):
        self.open, self.reload, self.back = page.goto, page.reload, page.go_back
        self.click, self.evaluate = page.click, page.evaluate


class Firefox:
    def __init__(self, driver):
        self.open, self.reload, self.back = driver.navigate, driver.refresh, driver.go_back
        self.click = lambda selector: driver.find_element("css selector", selector).click()
        self.evaluate = lambda expression: driver.execute_script(f"return {expression}")


@pytest.fixture(params=["chromium", pytest.param("firefox-esr", marks=pytest.mark.slow)])
def browser(request, tmp_path):
    path = program(request.param)
    if request.param == "chromium":
        with sync_playwright() as playwright:
            yield Chromium(playwright.chromium.launch(executable_path=path).new_page())
        return
    from marionette_driver.marionette import Marionette  # Playwright cannot drive an unpatched Firefox

    log = str(tmp_path / "firefox.log")
    driver = Marionette(bin=path, headless=True, port=0, gecko_log=log, workspace=str(tmp_path))
    driver.start_session()
    yield Firefox(driver)
    driver.quit()
    driver.cleanup()


def assert_in_view(browser, sample, cards):
    deadline = time.monotonic() + 20
    while True:
        in_view = browser.evaluate(IDS_IN_VIEW)
        count = browser.evaluate('document.querySelectorAll("article").length')
        if (sample in in_view and count == cards) or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    assert sample in in_view
    assert count == cards


@pytest.mark.slow
def test_a_linked_sample_is_in_view_after_a_click_a_reload_and_back(browser, tmp_path, without_plots):
    write_report(sweep(saying("baseline", ["cat"] * 50), saying("pai", ["cat"] * 50)), tmp_path)
    (tmp_path / "elsewhere.html").write_text("<p>elsewhere")
    report = (tmp_path / "report.html").as_uri()

    browser.open(report)
    browser.click("#more")
    browser.click('a[href$="sample=30"]')
    assert_in_view(browser, "30", cards=1)
    browser.reload()
    assert_in_view(browser, "30", cards=1)
    browser.open((tmp_path / "elsewhere.html").as_uri())
    browser.back()
    assert_in_view(browser, "30", cards=1)
    browser.back()
    assert_in_view(browser, "30", cards=40)
    browser.reload()
    assert_in_view(browser, "30", cards=40)

    browser.click('nav a[href="#tables"]')
    browser.open(f"{report}#view=baseline&sample=7")  # in the tab that shows the report already
    assert_in_view(browser, "7", cards=1)
