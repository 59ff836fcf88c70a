import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from report_sweeps import blob, cell, fail_last, first, program, questions, sweep

from foveate.benchmarks.base import Judgement, Mention
from foveate.report import viewer
from foveate.report.plots import make_plots
from foveate.report.results import summarise
from foveate.report.write import write_report


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a sweep's page, which must raise no error and ask for nothing but itself."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def opened(*cells, **options):
        write_report(sweep(*cells, **options), tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert faults == []


def ids(page):
    return page.locator("article > p:first-child").evaluate_all("all => all.map(p => p.firstChild.textContent)")


def grid():
    cells = [cell("carve", first(int(10 * p) + k, 12), settings={"p": p, "k": k}) for p in (0.6, 0.2) for k in (1, 2)]
    return [cell("baseline", first(6, 12)), *cells]


def test_filters_search_and_pictures(show, tmp_path):
    Image.new("RGB", (640, 480), "teal").save(tmp_path / "a.png")
    samples = questions(6, images=[tmp_path / "a.png", tmp_path / "absent.png"])
    carve = fail_last(cell("carve", [1, 0, 1, 0, 1, 1], samples=samples), 1)
    carve.rows[0].record.focus, carve.rows[4].record.inactive = blob().to_json(), "nothing to crop"
    carve.rows[3] = carve.rows[3]._replace(judgement=Judgement({"n": 1, "right": 0}, 0, unparsed=True))
    page = show(cell("baseline", [0, 1, 1, 0, 1, 1], samples=samples), carve)
    assert page.locator("article").first.locator("figcaption").all_inner_texts() == [
        "Image",
        "Attention",
        "Mask",
        "Refined",
    ]
    assert page.locator("article").first.locator(".answers p").all_inner_texts() == ["no", "yes"]
    page.wait_for_load_state()
    assert page.locator("img").evaluate_all("images => images.every(image => image.naturalWidth > 0)")
    for name, expected in {"fixed": "0", "broken": "1", "unparsed": "3", "inactive": "4", "failed": "5"}.items():
        page.get_by_role("button", name=f"{name} 1").click()
        assert ids(page) == [expected]
    assert "cannot read image" in page.inner_text("article")
    page.get_by_role("button", name="all 6").click()
    page.fill("#search", "is it 2")
    assert ids(page) == ["2"]
    page.select_option("#view", label="baseline")
    assert page.locator(".answers b").all_inner_texts() == ["baseline"]


def test_text_stays_text_and_hallucinations_are_marked(show):
    text = "</script><script>alert(1)</script><!-- 🐈 =1+1 50% & $x_1 cat dog"
    named = cell("<img src=x>", [False])
    mentions = tuple(
        Mention(word, word, text.index(word), text.index(word) + 3, word == "dog") for word in ("cat", "dog")
    )
    named.rows[0] = named.rows[0]._replace(judgement=Judgement({"n": 1, "right": 0}, 0, mentions=mentions))
    named.rows[0].record.prediction = named.config["template"] = text
    page = show(named, cell("baseline", [True]), note=text)
    assert page.locator(".answers p").last.inner_text() == page.inner_text(".banner") == text
    assert (page.inner_text("article .hallucinated"), page.inner_text("article .real")) == ("dog", "cat")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_large_run_is_capped_and_says_so(show, monkeypatch, tmp_path):
    monkeypatch.setattr(viewer, "MOST_SAMPLES", 200)
    monkeypatch.setattr(viewer, "MOST_PICTURES", 6)
    paths = [tmp_path / f"{number}.png" for number in range(9)]
    for number, path in enumerate(paths):
        Image.new("L", (8, 8), 20 * number).save(path)
    samples = questions(900, images=paths)
    page = show(cell("baseline", first(898, 900), samples=samples), cell("carve", first(899, 900), samples=samples))
    assert "holds 100 of the 900" in page.inner_text("#shown")
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 3
    page.click("#more")
    assert page.locator("article").count() == 40
    page.get_by_role("button", name="fixed 1").click()
    assert ids(page) == ["898"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_its_window(show, width):
    page = show(*grid(), name="carve_figure7")
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    kinds = page.locator(".plots figure").evaluate_all("figures => figures.map(figure => figure.className)")
    assert kinds == ["forest", "scatter", "curves", "curves", "heat"]
    assert all(part in page.inner_text("main") for part in ("foveate run -m", "0.1.0", "hub/toy"))


def test_points_that_hide_each_other_can_be_read_in_the_legend(show):
    page = show(cell("baseline", first(6, 12)), cell("pai", first(6, 12)))
    entries = page.locator(".scatter .legend li").all_inner_texts()
    assert ["baseline Accuracy 50.0" in entries[0], "pai Accuracy 50.0" in entries[1]] == [True, True]


def test_plots_hold_the_results():
    gains, _, over_p, _, heat = make_plots(summarise(sweep(*grid())))
    assert [round(point.x.value * 0.12) for point in gains.series[""]] == [1, 2, -3, -2]
    assert [(point.name, point.y.value) for point in over_p.series["k=1"]] == [("p=0.2", 25), ("p=0.6", 700 / 12)]
    assert over_p.baseline == 50
    assert {p: [entry[0] for entry in row] for p, row in heat.rows.items()} == {
        "0.2": ["25.0", "33.3"],
        "0.6": ["58.3", "66.7"],
    }


def test_plots_leave_out_incomplete_cells():
    cells = grid()
    fail_last(cells[1], 1)
    assert len(make_plots(summarise(sweep(*cells)))[0].series[""]) == 3
