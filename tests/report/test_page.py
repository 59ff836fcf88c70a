from dataclasses import replace

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from report_pages import saying
from report_sweeps import blob, cell, fail_last, first, program, questions, sweep, table1, three_benchmarks

from foveate.benchmarks.base import Judgement, Mention
from foveate.report.render import gallery, viewer
from foveate.report.write import write_report


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def show(browser, tmp_path, request):
    """Opens a sweep's page, which must raise no error and ask for nothing but itself."""
    page, faults = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"]), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.url.startswith(tmp_path.as_uri()) or faults.append(asked.url))

    def opened(*cells, plots=False, **options):
        if not plots:
            request.getfixturevalue("without_plots")
        write_report(sweep(*cells, **options), tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert faults == []


def ids(page):
    return page.locator("article .id").all_inner_texts()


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
    page.locator("article img").first.click()
    assert (
        page.locator("dialog img").bounding_box()["width"]
        > 2 * page.locator("article img").first.bounding_box()["width"]
    )
    page.keyboard.press("Escape")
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
    page = show(named, cell("baseline", [True]), note=text, plots=True)
    assert page.locator(".answers p").last.inner_text() == page.locator(".main .note").last.inner_text() == text
    assert (page.inner_text("article .hallucinated"), page.inner_text("article .real")) == ("dog", "cat")
    assert (page.locator("script").count(), page.locator("img:not(.plots img)").count()) == (2, 0)


def test_a_large_run_is_capped_and_says_so(show, monkeypatch, tmp_path):
    monkeypatch.setattr(viewer, "MOST_SAMPLES", 200)
    monkeypatch.setattr(gallery, "MOST_PICTURES", 6)
    monkeypatch.setattr(gallery, "SMALL_RUN", 8)
    paths = [tmp_path / f"{number}.png" for number in range(9)]
    for number, path in enumerate(paths):
        Image.new("L", (8, 8), 20 * number).save(path)
    samples = questions(900, images=paths)
    page = show(cell("baseline", first(898, 900), samples=samples), cell("carve", first(899, 900), samples=samples))
    assert "holds 100 of the 900" in page.inner_text("#shown")
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 3
    page.click("#more")
    assert page.locator("article").count() == 40
    assert page.locator("article:has(img)").count() + page.get_by_text("left out to keep").count() == 40
    page.get_by_role("button", name="fixed 1").click()
    assert ids(page) == ["898"]


def test_the_page_fits_its_window(show):
    page = show(*grid(), name="carve_figure7", plots=True)
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".plots img").count() == 5
    assert all(part in page.inner_text("main") for part in ("foveate run -m", "0.1.0", "hub/toy"))


def test_row_names_stay_in_view_on_a_phone_and_abbreviations_are_spelled_out(show):
    page = show(*three_benchmarks(["toy"], ["baseline"]))
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator(".main .scroll").evaluate("table => (table.scrollLeft = 999, table.scrollLeft)") > 100
    assert page.locator(".main tbody .name").bounding_box()["x"] >= 0
    assert all(f"{title}: " in page.inner_text(".main") for title in ("CS", "CI", "D1"))


def answers(page):
    """Each method's name on the page, with the method whose answer stands under it."""
    texts = page.locator(".answers > div").evaluate_all(
        "boxes => boxes.map(box => [box.querySelector('b').textContent, box.querySelector('p').textContent])"
    )
    return {(name, text.split()[-1]) for name, text in texts if text}


@pytest.mark.parametrize(("name", "failed"), [("run", 0), ("adaiat_table1", 3)])
def test_the_viewer_survives_back_and_reload(show, tmp_path, name, failed):
    cells = [saying(method, ["cat"] * 50) for method in ("baseline", "pai", "iat")]
    if failed:
        fail_last(cells[2], failed)
    page = show(*cells, name=name)
    page.select_option("#view", "iat against baseline")
    page.get_by_role("button", name="wrong").click()
    page.locator("#search").press_sequentially("says")
    page.click("#more")
    page.get_by_role("link", name="Settings").click()
    (tmp_path / "elsewhere.html").write_text("<p>elsewhere")
    page.goto((tmp_path / "elsewhere.html").as_uri())
    for come_back in (page.go_back, page.reload):
        come_back()
        assert (page.input_value("#view"), page.input_value("#search")) == ("iat against baseline", "says")
        assert page.inner_text("[aria-pressed=true]") == f"wrong {50 - failed}"
        assert (len(ids(page)), answers(page)) == (40, {("baseline", "baseline"), ("iat", "iat")})
    for _ in range(3):  # the search, the filter and the comparison
        page.go_back()
    expect(page.locator("#view")).to_have_value("pai against baseline")
    assert answers(page) == {("baseline", "baseline"), ("pai", "pai")}


def test_a_word_and_an_id_are_matched_exactly(show):
    page = show(saying("pai", ["car", "carrot", "car"] + ["dog"] * 10))
    page.select_option("#word", label="car (2)")
    page.reload()
    assert ids(page) == ["0", "2"]
    page.select_option("#word", "")
    page.fill("#sample", "1")
    assert ids(page) == ["1"]
    page.fill("#sample", "")
    page.get_by_role("link", name="12", exact=True).click()
    page.reload()
    assert (ids(page), page.input_value("#sample")) == (["12"], "12")


def test_tables_are_copied_as_the_files_hold_them(show, tmp_path):
    cells = table1(["toy"], ["quiz"])
    fail_last(cells[1], 3)
    page = show(*cells, name="carve_table1")

    def copied(table, form):
        page.locator(table).get_by_role("button", name=f"Copy {form}").click()
        expect(page.locator(table).get_by_role("button", name=f"Copy {form}")).to_have_class("copied")
        return page.evaluate("navigator.clipboard.readText()")

    assert copied(".main", "LaTeX") == (tmp_path / "table.tex").read_text()
    for table in (".main", ".paper"):
        text = copied(table, "Markdown")
        assert "37 of 40" in text and text in (tmp_path / "table.md").read_text()
    assert "w/o CARVE" in copied(".paper", "LaTeX")


def test_hallucinations_stay_marked_in_print(show):
    page = show(saying("pai", ["cat"]))
    page.emulate_media(media="print")
    style = page.locator("article .hallucinated").evaluate(
        "mark => [getComputedStyle(mark).color, getComputedStyle(mark).borderTopStyle]"
    )
    assert style == ["rgb(194, 47, 61)", "solid"]


def test_the_page_shows_the_settings_and_versions_that_were_used(show):
    scored = cell("pai", [True], settings={"alpha": 0.7})
    scored.config["model"]["hgai"] = {"alpha": 0.5}
    scored.versions, scored.hardware = {"torch": ["2.11.0", "2.12.0"]}, ["NVIDIA A100"]
    text = show(scored).inner_text("#settings")
    assert all(part in text for part in ("method.alpha\n0.7", "2.11.0, 2.12.0", "NVIDIA A100"))
    assert "hgai" not in text


def test_objects_are_counted_for_the_chosen_method_under_all_their_names(show):
    pai = saying("pai", ["chair", "seat", "dog", "dog"], {"seat": "chair"})
    page = show(saying("baseline", ["chair"] * 4), pai)
    page.select_option("#word", label="chair (2)")
    assert ids(page) == ["0", "1"]
    page.select_option("#view", "baseline")
    assert len(ids(page)) == 4


def test_a_small_run_shows_every_picture_and_every_image_of_a_question(show, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_PIXELS", 1)
    paths = [tmp_path / f"{number}.png" for number in range(5)]
    for number, path in enumerate(paths[:4]):
        Image.new("L", (8, 8), 20 * number).save(path)
    samples = questions(6, images=paths)
    samples[0] = replace(samples[0], more_images=(samples[1].image,))
    baseline = cell("baseline", [True] * 6, samples=samples)
    baseline.rows[5] = baseline.rows[5]._replace(sample=replace(samples[5], image=None))
    page = show(baseline)
    cards = dict(zip(ids(page), page.locator("article").all(), strict=True))
    assert [cards[id].locator("img").count() for id in sorted(cards)] == [2, 1, 1, 1, 0, 0]
    assert cards["0"].locator("figcaption").all_inner_texts() == ["Image 1", "Image 2"]
    assert ["could not be read" in cards[id].inner_text() for id in "45"] == [True, False]
    page.locator("article img").first.click()
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()


def test_a_link_that_finds_nothing_says_why(show):
    page = show(saying("baseline", ["cat"] * 3), saying("pai", ["cat"] * 3))
    page.goto(f"{page.url}#view=vcd+against+baseline")
    expect(page.get_by_role("alert")).to_contain_text("no comparison “vcd against baseline”")
    assert ids(page) == []
    page.select_option("#view", "pai against baseline")
    page.select_option("#word", "cat")
    page.fill("#search", "zebra")
    assert page.inner_text("#shown") == "0 found with a hallucinated cat and the text “zebra”."
    page.get_by_role("button", name="Clear the filters").click()
    assert (len(ids(page)), page.input_value("#search")) == (3, "")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_top_links_move_the_focus(show):
    page = show(saying("pai", ["cat"]))
    page.get_by_role("link", name="Samples").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#view")).to_be_focused()


def test_differences_fit_a_phone_under_a_title_that_says_what_was_run(show):
    page = show(*three_benchmarks(["toy"], ["baseline", "vcd", "pai", "adaiat"]))
    assert page.title().startswith("Baseline, VCD, ") and page.inner_text("h1").endswith(" on POPE, V* and CHAIR")
    assert "Green is significantly better" in page.locator("figure.differences").first.inner_text()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator(".differences .scroll").first.evaluate("table => table.scrollWidth <= table.clientWidth")


@pytest.mark.slow
def test_the_thought_and_the_judges_reason_stand_beside_the_answer(show):
    scored = cell("pai", [False])
    judgement = Judgement({"n": 1, "right": 0}, 0, reason="<b>No dog</b> is there.")
    scored.rows[0] = scored.rows[0]._replace(judgement=judgement)
    scored.rows[0].record.thought = "Let me look."
    assert show(scored).locator(".answers details p").all_inner_texts() == ["Let me look.", "<b>No dog</b> is there."]
