"""Every control of the explorer, fired on the exported page."""

import pytest

from autograd_clinic.views.explorer.page import explorer_page
from tests.views import samples
from tests.views.samples import recorded

expect = pytest.importorskip("playwright.sync_api").expect


class Explorer:
    def __init__(self, page):
        self.page = page
        self.caption = self.find(".agc-sentence")
        self.slider = self.find("input[type=range]")
        self.details = self.find(".agc-details")

    def find(self, selector):
        return self.page.locator(f".agc-explorer {selector}").locator("visible=true")

    def click(self, action):
        self.find(f"[data-action={action}]").first.click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    @property
    def moment(self):
        return int(self.slider.input_value())

    @property
    def camera(self):
        """Where the graph is heading: x, y and scale."""
        script = "e => { const m = new DOMMatrix(e.style.transform); return [m.e, m.f, m.a] }"
        return self.find(".agc-world").evaluate(script)


@pytest.fixture
def open_page(page, tmp_path):
    def opened(source):
        file = tmp_path / "page.html"
        file.write_text(explorer_page(recorded(source).trace), "utf-8")
        page.goto(file.as_uri())
        page.wait_for_function("() => document.querySelector('.agc-world').style.transform")
        return Explorer(page)

    return opened


@pytest.fixture
def explorer(open_page):
    return open_page(samples.rnn(40))


def test_the_jumps_move_all_three_panes(explorer):
    program = samples.outcome(samples.rnn(40))
    expect(explorer.caption).to_contain_text("finds version 3, and stops")
    expect(explorer.page.locator("main")).to_contain_text("help")  # the report is there too
    for jump, comment, version, stale, failed in [
        ("saved", "saves", "v1", 0, 0),
        ("overwritten", "writes", "✗ v3", 1, 0),
        ("needed", "needs", "✗ v3", 1, 1),
    ]:
        explorer.click(f"jump-{jump}")
        (line,) = program.marked(comment)
        expect(explorer.find("[aria-current] .agc-number")).to_have_text(str(line))
        expect(explorer.find(".agc-version").first).to_have_text(version)
        expect(explorer.find(".agc-row:has-text('STALE')")).to_have_count(stale)
        expect(explorer.find("[data-state=failed]")).to_have_count(failed)


def test_boxes_appear_and_are_freed_but_never_move(explorer):
    boxes = explorer.find(".agc-box")
    places = "all => all.map(e => e.getAttribute('transform'))"
    before, last = boxes.evaluate_all(places), explorer.moment
    explorer.slider.fill("0")
    history = []
    for _ in range(last + 1):
        history.append(boxes.evaluate_all("all => all.map(e => e.dataset.state)"))
        explorer.press("ArrowRight")
    assert set(history[0]) == {"unborn"} and "unborn" not in history[-1]
    first_box = list(dict.fromkeys(states[0] for states in history))
    assert first_box[:2] == ["unborn", "running"] and first_box[-2:] == ["visiting", "freed"]
    assert boxes.evaluate_all(places) == before


def test_stepping_by_button_slider_and_lane(explorer):
    last = explorer.moment
    explorer.click("previous")
    assert explorer.moment == last - 1
    explorer.click("next")
    explorer.click("next")
    assert explorer.moment == last
    explorer.slider.fill("3")
    expect(explorer.find(".agc-position")).to_have_text(f"3/{last}")
    lane = explorer.find(".agc-track").nth(1).bounding_box()
    explorer.page.mouse.move(lane["x"] + 2, lane["y"] + 10)
    explorer.page.mouse.down()
    assert explorer.moment == 0
    explorer.page.mouse.move(lane["x"] + lane["width"] / 2, lane["y"] + 10, steps=3)
    explorer.page.mouse.up()
    assert abs(explorer.moment - last / 2) <= 1


def test_play_starts_over_pauses_and_stops_at_the_end(page, open_page):
    page.clock.install()
    explorer = open_page(samples.FREED)
    last = explorer.moment
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    explorer.click("play")
    assert explorer.moment == 0
    page.clock.run_for(1000)
    explorer.click("play")
    page.clock.run_for(5000)
    assert explorer.moment == 1
    explorer.slider.focus()
    explorer.press("Space")
    page.clock.run_for(60_000)
    assert explorer.moment == last
    expect(explorer.find("[data-action=play]")).to_have_text("Play")


def test_the_keyboard_alone_is_enough(explorer):
    last = explorer.moment
    explorer.press("Tab", "Home", "ArrowRight", "ArrowRight", "ArrowLeft")
    assert explorer.moment == 1
    explorer.press("2")
    expect(explorer.caption).to_contain_text("is now stale")
    explorer.press("End")
    assert explorer.moment == last
    x, y, scale = explorer.camera
    explorer.press("Shift+ArrowLeft", "Shift+ArrowDown")
    assert explorer.camera == pytest.approx([x + 60, y - 60, scale], abs=0.01)
    explorer.press("+", "=", "-")
    assert explorer.camera[2] == pytest.approx(scale * 1.25, abs=0.001)
    explorer.press("0")
    assert explorer.camera[2] <= scale
    fold = explorer.find(".agc-box[data-kind=fold]").first
    for _ in range(12):
        if not fold.evaluate("e => e === document.activeElement"):
            explorer.press("Tab")
    explorer.press("Enter", "Tab", "Enter")
    expect(explorer.find(".agc-left-out")).to_contain_text("Inside “38 more time steps”")
    explorer.press("Escape")
    expect(fold).to_be_focused()
    explorer.press("Space")
    expect(explorer.details).to_be_visible()
    explorer.press("Escape")
    expect(explorer.details).to_have_count(0)
    expect(fold).to_be_focused()


def test_pan_and_zoom_by_mouse(explorer):
    mouse, pane = explorer.page.mouse, explorer.find(".agc-viewport").bounding_box()
    x, y, scale = explorer.camera
    mouse.move(pane["x"] + 200, pane["y"] + 200)
    mouse.down()
    mouse.move(pane["x"] + 250, pane["y"] + 230, steps=2)
    mouse.up()
    assert explorer.camera == pytest.approx([x + 50, y + 30, scale], abs=0.01)
    expect(explorer.details).to_have_count(0)  # a drag is no click
    explorer.find(".agc-viewport").dispatch_event("wheel", {"deltaY": -30})
    assert explorer.camera[2] == scale
    pinch = "e => e.dispatchEvent(new WheelEvent('wheel', {deltaY: -30, ctrlKey: true}))"
    explorer.find(".agc-viewport").evaluate(pinch)
    pinched = explorer.camera[2]
    explorer.click("zoom-in")
    assert explorer.camera[2] > pinched > scale
    explorer.click("zoom-out")
    assert explorer.camera[2] == pytest.approx(pinched, abs=0.001)
    explorer.click("fit")
    assert explorer.camera[2] <= scale


@pytest.mark.parametrize("width", [800, 1280])
def test_a_graph_that_is_a_little_too_large_opens_whole(page, open_page, width):
    page.set_viewport_size({"width": width, "height": 900})
    explorer = open_page(samples.rnn(40))
    pane, graph = (explorer.find(part).bounding_box() for part in (".agc-viewport", ".agc-world"))
    for start, length in (("x", "width"), ("y", "height")):
        assert pane[start] <= graph[start] <= pane[start] + pane[length] - graph[length]


def test_a_click_on_a_box_or_a_lane_says_what_it_is(explorer):
    explorer.find("[data-state=failed]").click()
    expect(explorer.details).to_contain_text("AddmmBackward0 saves to_state.weight [8, 4]")
    expect(explorer.find(".agc-pointed")).to_contain_text("# saves")
    explorer.click("close")
    expect(explorer.details).to_have_count(0)
    explorer.find(".agc-label").first.click()
    explorer.details.get_by_role("button", name="v1 → v3").click()
    expect(explorer.caption).to_contain_text("is now stale")
    explorer.click("close")
    explorer.find(".agc-mark").first.click()
    expect(explorer.details).to_contain_text("to_state.weight [4, 8]")


def test_a_fold_and_an_operation_can_be_opened(explorer):
    explorer.find(".agc-box[data-kind=fold]").first.click()
    expect(explorer.details).to_contain_text("tanh ×39, line 8")
    explorer.click("open")
    expect(explorer.find(".agc-left-out")).to_contain_text("Inside")
    explorer.click("back")
    explorer.find("[data-state=failed]").dblclick()
    expect(explorer.find(".agc-box")).to_have_count(2)
    expect(explorer.find(".agc-box").first).to_contain_text("TBackward0")


def test_tabs_help_and_full_screen(open_page):
    explorer = open_page(samples.TWO_FINDINGS)
    explorer.find("[data-action=run]").nth(1).click()
    expect(explorer.caption).to_contain_text("needs first")
    explorer.click("compare")
    expect(explorer.caption).to_have_count(2)
    explorer.slider.first.fill("1")
    expect(explorer.slider.last).to_have_value("1")
    explorer.click("run")
    expect(explorer.caption).to_have_count(1)
    explorer.click("help")
    expect(explorer.find(".agc-help")).to_contain_text("Space play")
    for state in ("!!", "!"):
        explorer.click("fullscreen")
        explorer.page.wait_for_function(f"() => {state}document.fullscreenElement")


@pytest.mark.parametrize(
    "name", ["LEAF", "VIEW", "VIEW_USED", "SILENT", "FORWARD_ONLY", "NO_GRAPH", "NOTHING"]
)
def test_every_kind_of_run_steps_from_end_to_end(open_page, name):
    explorer = open_page(getattr(samples, name))
    explorer.slider.focus()
    explorer.press("Home")
    for _ in range(int(explorer.slider.get_attribute("max")) + 1):
        assert explorer.caption.inner_text().endswith(".")
        explorer.press("ArrowRight")


def test_names_and_code_stay_text(open_page):
    explorer = open_page(samples.ODD_TEXT)
    expect(explorer.find(".agc-source")).to_contain_text("</script><img src=x onerror=alert(1)>")
    expect(explorer.find(".agc-viewport")).to_contain_text(samples.ODD_NAME)
    explorer.find(".agc-label").nth(1).click()
    expect(explorer.details).to_contain_text(samples.ODD_NAME)
    assert explorer.page.locator("img, .agc-explorer i").count() == 0


@pytest.mark.parametrize("font", ["Arial", "Verdana, 'DejaVu Sans'"])
def test_text_fits_its_box_in_a_wider_font_too(explorer, font):
    explorer.page.add_style_tag(content=f".agc-explorer {{ font-family: {font} }}")
    explorer.find(".agc-box[data-kind=fold]").first.dblclick()  # so that the graph is framed anew
    explorer.click("back")
    overflowing = explorer.find(".agc-row").evaluate_all(
        """rows => rows.filter(({children: [band, left, right]}) =>
            left.getComputedTextLength() + right.getComputedTextLength() > band.width.baseVal.value
        ).map(row => row.textContent)"""
    )
    assert overflowing == []


def test_the_dark_theme_is_followed(explorer):
    whole = explorer.page.locator(".agc-explorer")
    expect(whole).to_have_css("background-color", "rgb(255, 255, 255)")
    explorer.page.emulate_media(color_scheme="dark")
    expect(whole).to_have_css("background-color", "rgb(23, 27, 33)")
