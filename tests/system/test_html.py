"""The HTML report, read and used in headless Chromium."""

import json
import random
import re
import shutil
import struct

import pytest
import synthetic
import test_loads_and_stores as pebs
from lab import BUILD, PROGRAMS, need, needs_tracer, outside_data
from pytest import approx
from test_watching import watch

webdriver = pytest.importorskip("selenium.webdriver", reason="python3-selenium is not installed")
Keys = webdriver.Keys
MARKUP = "</script><img src=x onerror=document.title=1><!--"


@pytest.fixture(scope="module", name="browser")
def make_browser():
    need("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in "headless=new no-sandbox disable-dev-shm-usage window-size=1200,900".split():
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    browser = webdriver.Chrome(service=service, options=options)
    yield browser
    browser.quit()


@pytest.fixture(name="page")
def make_page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def open(self, lab, *arguments):
        """Writes a report and shows it. Returns the file's text."""
        lab.run("opreport", "--format=html", "-o", "report.html", *arguments)
        self.load(lab.path / "report.html")
        return (lab.path / "report.html").read_text()

    def load(self, path):
        self.browser.get(path.as_uri())
        self.browser.execute_async_script(
            "const poll = () => document.querySelector('[data-ready]') ? arguments[0]()"
            " : setTimeout(poll, 10); poll()"
        )

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return Array.from(document.querySelectorAll(arguments[0]), e => e.textContent)"
        return self.run(script, selector)

    def text(self, selector="main"):
        return " ".join(self.texts(selector))

    def click(self, selector, text=""):
        self.run(
            "Array.from(document.querySelectorAll(arguments[0]))"
            ".find(e => e.textContent.startsWith(arguments[1])).click()",
            selector,
            text,
        )

    def tab(self, name):
        self.click(f"#tab-{name}")

    def choose(self, menu, text):
        self.run(
            "const menu = document.getElementById(arguments[0]); menu.value = arguments[1];"
            "menu.dispatchEvent(new Event('change'))",
            f"menu-{menu}",
            text,
        )

    def rows(self):
        """Those of the tab's first table, by the titles of its columns."""
        titles, *rows = self.run(
            "return Array.from(document.querySelector('main table').rows,"
            " row => Array.from(row.cells, cell => cell.textContent.trim()))"
        )
        return [dict(zip(titles, row)) for row in rows]

    def functions(self):
        self.tab("functions")
        return {row["Function"]: row for row in self.rows() if row["Function"] != "[incomplete]"}

    def amounts(self):
        """Each function's name, image, self and total, unrounded. A lower bound is negative."""
        self.tab("functions")
        rows = self.run(
            "for (let more; more = document.querySelector('.more:not([hidden])');) more.click();"
            "const [head, ...rows] = document.querySelector('main table').rows;"
            "const at = title => [...head.cells].findIndex(cell => cell.textContent === title);"
            "return rows.map(({cells}) => ["
            " cells[at('Function')].querySelector('code, button').textContent,"
            " cells[at('Image')].textContent,"
            " ...['Self amount', 'Total amount'].map(title => cells[at(title)].firstChild.title)])"
        )
        return sorted(
            (name, image, *(int(text.replace(",", "").replace("≥ ", "-")) for text in weights))
            for name, image, *weights in rows
        )

    def open_function(self, name):
        """The line that the source opens at."""
        self.tab("functions")
        self.click("button.link", name)
        return self.browser.switch_to.active_element.text

    def pointed_at(self):
        return self.text("#flame-detail code"), number(self.text("#flame-detail b"))

    def drag(self, start, end):
        """Along the timeline, between two fractions of it."""
        tracks = self.find("#tracks")
        width = tracks.size["width"]
        actions = webdriver.ActionChains(self.browser, duration=0)
        actions.move_to_element_with_offset(tracks, (start - 0.5) * width, 0).click_and_hold()
        actions.move_by_offset((end - start) * width, 0).release().perform()


def number(text):
    return float(re.search(r"[\d.]+", text.replace(",", ""))[0])


def block(text, name):
    return json.loads(re.search(f'id="block-{name}">(.*?)</script>', text, re.S)[1])


def record(lab, *command):
    lab.run("operf", "-e", "cpu-clock:u", *command)


def build_id_of(lab, program):
    return re.search(r"Build ID: (\w+)", lab.run("readelf", "-n", program).stdout)[1]


def reported_amounts(lab, *arguments):
    """What Page.amounts must give: the roots of the inverted tree."""
    return sorted(
        (row["symbol"], row["image"], row["self_weight"], row["weight"])
        for row in lab.json("--tree=callers", *arguments)["rows"]
        if len(row["context"]) == 1
    )


def assert_amounts_agree(lab, page, *arguments):
    """With every context, and with most of them pruned."""
    expected = reported_amounts(lab, *arguments)
    assert expected
    for threshold in [], ["-t", "30"]:
        page.open(lab, *threshold, *arguments)
        assert page.amounts() == expected


def assert_notes_are_shown(lab, page, *views):
    for view in views:
        notes = re.findall("^Note: (.*)", lab.report(view), re.M)
        assert notes and set(notes) <= set(page.texts("#notes p"))


def assert_sentences_are_shown(lab, page, *views):
    """Each line of a view's text that ends in a full stop, and is not about the terminal."""
    for view in views:
        page.tab(view)
        lines = re.findall(r"^(?:Note: )?(\S.*\.)$", lab.report(f"--{view}"), re.M)
        sentences = {line for line in lines if "-t PERCENT" not in line}
        assert sentences <= set(page.texts("#report p"))
        assert lab.json(f"--{view}")["remarks"][0] in page.text()


def import_stacks(lab, seed):
    """Random stacks of three threads. Functions recur, and some are both inlined and called."""
    chance = random.Random(seed)
    (lab.path / "calls.c").write_text(
        "void (*volatile hook)(void); int main(void) {}\n"
        + "".join(
            f"extern inline __attribute__((always_inline)) void g{n}(void) {{ hook(); }}\n"
            f"void f{n}(void) {{ hook(); g{chance.randint(0, n)}(); }}\n"
            for n in range(12)
        )
    )
    program = lab.build(lab.path / "calls.c", "-O0", "-fno-omit-frame-pointer", "-no-pie")
    code = lab.run("objdump", "-d", program).stdout.split("<g0>:")[1]
    addresses = [int(at, 16) for at in re.findall(r"\tcall .*\n +(\w+):", code)]
    chance.shuffle(addresses)

    def sample(time):
        # The chain begins with PERF_CONTEXT_USER. Stacks have more in common towards their root.
        depths = range(chance.randint(1, 12), 0, -1)
        chain = [2**64 - 512, *(chance.choice(addresses[: 1 + d * d // 2]) for d in depths)]
        head = chain[1], synthetic.PID, chance.randint(1, 3), time, chance.randint(1, 10**6)
        return synthetic.record(9, struct.pack(f"<QIIQQQ{len(chain)}Q", *head, len(chain), *chain))

    fields = synthetic.IP | synthetic.TID | synthetic.TIME | synthetic.PERIOD | 1 << 5  # CALLCHAIN
    synthetic.write(
        lab.path / "p.data",
        (sample(10**5 * n) for n in range(1, 600)),
        program=str(program),
        build_id=build_id_of(lab, program),
        events=[synthetic.Event("cycles", 0, 0, fields, 0)],
    )
    lab.run("opimport", "p.data")
    assert max(stack.count(";") for stack in lab.stacks()) > 12


def import_accesses(lab, accesses):
    """Synthetic loads, 0.1 ms apart: each is a function of `shares`, a thread and a latency."""
    program = lab.path / "shares"
    if not program.exists():
        lab.build("shares")
    symbols = re.findall(r"(\w+) t (\w+)", lab.run("nm", program).stdout)
    at = {name: synthetic.BASE + int(address, 16) for address, name in symbols}
    samples = (
        synthetic.memory_sample(
            at[name],
            tid,
            10**5 * (n + 1),
            4096 + 8 * tid,
            cycles,
            synthetic.LOAD | (synthetic.L1 if cycles < 10 else synthetic.L3 | synthetic.HITM),
        )
        for n, (name, tid, cycles) in enumerate(accesses)
    )
    build_id = build_id_of(lab, program)
    synthetic.write(lab.path / "p.data", samples, program=str(program), build_id=build_id)
    lab.run("opimport", "p.data")


class TestRecording:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        record(shared_lab, shared_lab.build("shares"))
        return shared_lab

    def test_tree_and_functions_agree_with_opreport(self, lab, page):
        page.open(lab)
        tree = lab.json("--tree")["rows"]
        page.tab("tree")
        shown = [(row["Function"], number(row["Total"])) for row in page.rows()]
        heavy = [row for row in tree if row["symbol"] in ("a", "b", "c", "spin")]
        assert len(heavy) == 5
        for row in heavy:
            assert (row["symbol"], approx(row["percent"], abs=0.06)) in shown
        functions = page.functions()
        samples = sum(row["self_samples"] for row in heavy if row["symbol"] == "spin")
        assert number(functions["spin"]["Samples"]) == samples
        assert next(iter(functions)) == "spin"
        page.click("th button", "Function")
        names = [row["Function"] for row in page.rows() if len(row["Function"]) == 1]
        assert names == ["a", "b", "c"]

    def test_flame_graphs_zoom_and_search_by_keyboard(self, lab, page):
        page.open(lab)
        stacks = lab.stacks()
        depth = max(stacks, key=stacks.get).split(";").index("a") + 1
        page.find("#graph").send_keys(Keys.DOWN * (depth + 1), Keys.UP)
        assert page.pointed_at() == ("a", approx(stacks.share(";a;"), abs=0.06))
        page.find("#graph").send_keys(Keys.RIGHT, Keys.ENTER, Keys.LEFT)
        assert page.pointed_at()[0] == "c"
        assert page.find(".cursor").size["width"] > page.find("#graph").size["width"] - 3
        page.find("#graph").send_keys(Keys.ESCAPE, "/")
        page.browser.switch_to.active_element.send_keys("/^[bc]$/")
        assert number(page.text(".matched")) == approx(stacks.share(";[bc](;|$)"), abs=0.06)
        page.find("#tab-flame").send_keys(Keys.RIGHT)
        page.find("#graph").send_keys(Keys.DOWN * 2, Keys.RIGHT)
        assert page.pointed_at() == ("c", approx(stacks.share(";c;spin$"), abs=0.06))
        assert set(page.functions()) == {"b", "c"}

    def test_call_tree_opens_and_closes_by_keyboard(self, lab, page):
        page.open(lab)
        page.tab("tree")
        count = len(page.rows())
        page.find("tbody tr").send_keys(Keys.LEFT)
        assert [row["Function"] for row in page.rows()] == ["shares"]
        page.browser.switch_to.active_element.send_keys(Keys.RIGHT)
        assert len(page.rows()) == count > 5

    def test_source_is_that_of_sampled_functions_and_can_be_left_out(self, lab, page):
        text = page.open(lab)
        assert "SPIN(ms);" in text and "three quarters of the time" not in text
        assert "Holds the source text" in page.text("#contents")
        hottest = page.open_function("spin")
        assert "SPIN(ms);" in hottest and number(hottest) > 80
        assert page.open_function("main").endswith("a(ms * 0.75);")
        assert "SPIN(ms);" not in page.open(lab, "--no-source")
        page.tab("source")
        assert "Holds no source text" in page.text("#contents") and "in spin" in page.text()

    def test_themes_differ(self, lab, page):
        page.open(lab)
        before = page.find("body").value_of_css_property("background-color")
        page.click("#theme")
        assert page.find("body").value_of_css_property("background-color") != before

    def test_nothing_else_may_load_or_run(self, lab, page):
        page.open(lab)
        refused = page.browser.execute_async_script(
            "const seen = [];"
            "addEventListener('securitypolicyviolation',"
            " e => seen.push(e.effectiveDirective) === 3 && arguments[0](seen));"
            "fetch('data:,').catch(() => 0); new Image().src = 'data:,';"
            "document.body.appendChild(document.createElement('script')).text = '0'"
        )
        assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]
        page.browser.get_log("browser")

    def test_file_that_is_cut_short_says_so(self, lab, page):
        text = lab.report("--format=html")
        (lab.path / "cut.html").write_text(text[: text.index('"place_node"')])
        page.load(lab.path / "cut.html")
        assert "cut short" in page.text("#report")


def test_markup_stays_text_and_changed_source_is_withheld(lab, page):
    source = lab.path / "<b>.c"
    text = (PROGRAMS / "shares.c").read_text()
    named = text.replace("KEEP", f'static void spin(double) __asm__("\\"{MARKUP}\\"");\nKEEP', 1)
    source.write_text(named.replace("SPIN(ms);", f"SPIN(ms); // {MARKUP}"))
    program = lab.build(source, f"-I{PROGRAMS}", name="<i>")
    record(lab, program, 60)
    page.open(lab)
    assert page.text("h1").endswith("/<i>") and any(MARKUP in name for name in page.functions())
    for name in "flame", "inverted", "tree", "session", "source":
        page.tab(name)
        assert not page.texts("img, #report script, h1 *, th b, option *")
    assert MARKUP in page.text()

    source.write_text(f"\n{text}")
    assert "SPIN(ms)" not in page.open(lab)
    page.tab("source")
    assert "<b>.c is not shown: it has changed since the recording" in page.text()


def test_timeline_threads_and_metric_select_samples(lab, page):
    import_accesses(lab, [("a", 1, 4)] * 600 + [("b", 1, 100), ("c", 2, 100)] * 300)
    page.open(lab)
    assert page.functions()["a"]["Self"] == "50.0%"
    page.drag(0.6, 0.9)
    functions = page.functions()
    assert set(functions) == {"b", "c"} and number(functions["b"]["Samples"]) == approx(180, abs=9)
    page.click(".names button:last-child")
    assert set(page.functions()) == {"c"}
    page.click("button", "Select all")
    page.find("#tracks").send_keys(Keys.RIGHT)
    assert set(page.functions()) == {"a"}
    page.find("#tracks").send_keys(Keys.ESCAPE)
    page.choose("metric", "memory-latency")
    assert number(page.functions()["a"]["Self amount"]) == 600 * 4 * 1000

    page.tab("memory")
    assert {row["Level"]: row["p50"] for row in page.rows()} == {
        "L1": "4",
        "L3": "100",
        "All levels": "4",
    }
    assert {"4 to 7 cycles: 50.0%", "64 to 127 cycles: 100.0%"} < set(page.texts(".chart li"))
    page.tab("sharing")
    assert "line 0x1000 · 2 threads · 600 HITM" in page.text()
    page.tab("data")
    assert page.rows()[0]["Of latency"] == "100.0%"

    page.open(lab, "--separate=thread", "event:memory-accesses")
    page.tab("tree")
    assert page.texts("#menu-metric option") == ["memory-accesses"]
    assert page.texts("[aria-level='1'] code") == ["synthetic tid:1", "synthetic tid:2"]


def test_loads_and_stores_of_two_events_have_shares_of_their_own(lab, page):
    pebs.import_events(lab, (pebs.LOADS, pebs.SLOW_LOADS), (pebs.STORES, pebs.ALL_STORES))
    page.open(lab)

    def shares(tab, name):
        page.tab(tab)
        return {
            row[name]: (row["Of latency"], number(row["Of loads"]), number(row["Of stores"]))
            for row in page.rows()
        }

    assert shares("memory", "Level") == {
        "RAM": ("80.0%", 25, 0),
        "L3": ("20.0%", 75, 0),
        "L1": ("–", 0, 100),
        "All levels": ("100.0%", 100, 100),
    }
    assert list(shares("data", "Object").items()) == [
        ("table", ("80.0%", 25, 10)),
        ("index_of", ("20.0%", 75, 0)),
        ("journal", ("–", 0, 90)),
    ]
    page.tab("memory")
    assert [row["TLB miss"] for row in page.rows() if row["Level"] == "RAM"] == ["100.0%"]
    assert_sentences_are_shown(lab, page, "memory", "data", "sharing")
    page.tab("sharing")
    assert "False sharing: 25.0% of loads, 10.0% of stores" in page.text()
    page.tab("functions")
    for metric in "memory-latency", "memory-accesses":
        page.choose("metric", metric)
        assert {name: row["Self"] for name, row in page.functions().items()} == {
            "look_up": "100.0%"
        }


def test_difference_marks_what_is_within_noise(lab, page):
    def counts(a, b, c):
        return [("a", 1, 4)] * a + [("b", 1, 4)] * b + [("c", 1, 4)] * c

    import_accesses(lab, counts(500, 300, 200))
    import_accesses(lab, counts(200, 595, 205))
    page.open(lab, "{", "session:previous", "}", "{", "}")
    changes = {row["Function"]: row["Self change"] for row in page.rows()[:3]}
    assert changes == {"a": "−30.00", "b": "+29.50", "c": "+0.50 (noise)"}
    page.choose("widths", "Before")
    page.find("#graph").send_keys(Keys.DOWN * 3)
    assert page.texts("#flame-detail *") == ["50.0% → 20.0%", "a", "−30.00"]
    import_accesses(lab, counts(100, 298, 102))
    page.open(lab, "{", "session:previous", "}", "{", "}")
    assert page.rows()[0]["Self change"] == "−29.70"
    page.choose("compare", "Shares")
    assert all(row["Self change"].endswith("(noise)") for row in page.rows()[:3])


def test_a_wait_is_spread_over_the_time_that_it_took(lab, page):
    lab.run("operf", "--off-cpu", "sleep", "0.4")
    text = page.open(lab)
    offered = page.texts("#menu-metric option")
    assert "off-cpu-sleep" in offered and "preemptions" not in offered
    page.choose("metric", "off-cpu")
    (waited,) = (event for event in lab.summary()["events"] if event["name"] == "off-cpu")
    assert page.text("#selection b") in (
        f"{waited['weight'] / 1e6:.3g} ms",
        f"{waited['weight'] / 1e9:.3g} s",
    )
    profile = block(text, "profile")
    page.drag(0.4, 0.6)
    fifth_ms = profile["slices"] * profile["slice_us"] / 5000
    assert 0 < number(page.text("#selection b")) < 1.1 * fifth_ms
    assert_sentences_are_shown(lab, page, "schedule")
    page.tab("schedule")
    assert page.rows()[0]["Name"].startswith("sleep")


@needs_tracer
def test_exact_run_with_redundancy_reuse_and_folded_contexts(lab, page):
    program = lab.build("waste", "-O1", "-static")
    lab.run("operf", "--exact", "--redundancy", "--reuse=l1i=64", "--contexts=1000", program)
    page.open(lab)
    assert {"instructions", "redundant-bytes", "l1i-misses"} < set(page.texts("option"))
    functions = page.functions()
    top = max(lab.json("--tree=callers")["rows"], key=lambda row: row["self_weight"])
    assert number(functions[top["symbol"]]["Self amount"]) == top["self_weight"]
    assert number(page.text("#selection b")) == lab.summary()["samples"]

    assert_sentences_are_shown(lab, page, "redundancy", "reuse")
    assert_notes_are_shown(lab, page, "--tree", "--tree=callers")
    page.tab("redundancy")
    pair = next(row for row in lab.json("--redundancy")["rows"] if not row["frame_slot"])
    line = (PROGRAMS / "waste.c").read_text().splitlines()[pair["later_line"] - 1]
    assert number(page.texts(".card h3")[0]) == approx(pair["percent"], abs=0.06)
    assert page.texts(".pair section:last-child .hot span")[0] == line
    page.tab("reuse")
    misses = lab.json("--reuse")["histograms"]["line"]["miss_percents"]
    assert f"128 B: {misses[1]:g}% miss" in page.texts(".chart li")


def test_functions_of_random_stacks_agree_with_opreport(lab, page):
    import_stacks(lab, seed=1)
    assert_amounts_agree(lab, page)

    # In a part of a pruned report, a total is exact or else marked as a lower bound.
    of_thread = reported_amounts(lab, "tid:2")
    page.open(lab, "-t", "2")
    page.click(".names button", "synthetic 2")
    shown = {(name, image): rest for name, image, *rest in page.amounts()}
    assert {total < 0 for _, total in shown.values()} == {True, False}
    for name, image, own, total in of_thread:
        shown_own, shown_total = shown.get((name, image), (0, -1))
        assert shown_own == own and (shown_total == total or 0 < -shown_total <= total)
    page.open(lab)
    page.click(".names button", "synthetic 2")
    assert page.amounts() == of_thread


def test_difference_of_random_stacks_has_the_functions_of_each_side(lab):
    sides = []
    for seed in 3, 4:
        import_stacks(lab, seed)
        sides.append({name: (own, total) for name, _, own, total in reported_amounts(lab)})
    text = lab.report("--format=html", "{", "session:previous", "}", "{", "}")
    rows = block(text, "difference")["functions"]
    for side, expected in zip(("before", "after"), sides):
        shown = {row["name"]: (row["self"][side], row["total"][side]) for row in rows}
        assert {name: pair for name, pair in shown.items() if any(pair)} == expected


def test_contexts_that_pruning_keeps_have_their_true_amounts(lab, page):
    import_stacks(lab, seed=2)
    page.open(lab, "-t", "5")
    page.tab("tree")
    assert "less than 5% have [pruned]" in page.text()
    levels = page.run("return [...document.querySelectorAll('tbody tr')].map(r => +r.ariaLevel)")
    path, shown = [], {}
    for level, name, row in zip(levels, page.texts(".branch code"), page.rows()):
        path[level - 1 :] = [name]
        if level > 1 and "[pruned]" not in path:
            shown[tuple(path[1:])] = number(row["Amount"])
    assert shown == {tuple(r["context"]): r["weight"] for r in lab.json("--tree", "-t", 5)["rows"]}


def test_functions_of_a_compiler_agree_with_opreport(lab, page):
    need("g++")
    lab.run("operf", "-F", 300, "g++", "-c", PROGRAMS / "throws.cc")
    assert_amounts_agree(lab, page)


def test_functions_of_go_agree_with_opreport(lab, page):
    need("go")
    lab.env.update(GOCACHE=str(lab.path / "cache"), GOTOOLCHAIN="local")
    lab.run("go", "build", "-o", "shares", PROGRAMS / "shares.go", timeout=300)
    record(lab, "./shares")
    assert_amounts_agree(lab, page)
    assert "spin(" in page.open_function("main.b")


def test_functions_of_pebs_agree_with_opreport(lab, page):
    lab.run("opimport", outside_data("recordings/pebs-skylake-sp-loads-weightstruct.data"))
    assert_amounts_agree(lab, page, "event:memory-latency")


def test_what_was_recorded_and_selected_is_said(lab, page):
    program = lab.build("shares")
    record(lab, program, 60)
    record(lab, "--append", shutil.copy(program, lab.path / "again"), 60)
    page.open(lab)
    assert re.search("/shares.*/again", page.text("h1")) and not page.texts("#selected")
    assert page.amounts() == reported_amounts(lab)
    page.tab("session")
    facts = re.findall(r"^(\w+): +(.+)", lab.report("--summary").split("Events:")[0], re.M)
    assert list(zip(page.texts("dt"), page.texts("dd"))) == facts
    selection = "image:*/again", "-i", "a", "--from=1h"
    page.open(lab, *selection)
    assert re.match(r"image:\*/again -i a --from=20\d\d-", page.text("#selected code"))
    assert page.amounts() == reported_amounts(lab, *selection)


def test_lost_samples_are_noted(lab, page):
    lab.run("opimport", outside_data("recordings/lost-samples-4.4.data"))
    page.open(lab)
    assert_notes_are_shown(lab, page, "--tree", "--summary")


def test_ibs_ratios_have_their_counts(lab, page):
    # Every fourth op is a branch.
    ops = [(0, synthetic.BASE, (n % 4 == 0) << 37, 0, 0, 0, 0, 0) for n in range(40)]
    samples = (synthetic.ibs_sample(synthetic.BASE, 10**5 * n, op) for n, op in enumerate(ops, 1))
    synthetic.write(lab.path / "p.data", samples, ibs=True)
    lab.run("opimport", "p.data")
    page.open(lab)
    page.tab("ibs")
    (row,) = (row for row in page.rows() if row["Ratio"] == "Branches, of ops")
    assert [row["Value"], row["Samples"], row["Of samples"]] == ["25.00%", "10", "40"]


def test_sampled_redundancy_has_its_caveats_and_no_amounts_of_bytes(lab, page):
    watch(lab, "--redundancy=dead-stores", lab.build("shares"), 100)
    page.open(lab)
    assert_sentences_are_shown(lab, page, "redundancy")
    assert "Watchpoints miss reads by other threads" in page.text()
    page.tab("session")
    assert [row["Amount"] for row in page.rows() if row["Event"] == "stored-bytes"] == [""]


def test_instances_of_a_template_open_at_their_own_hottest_lines(lab, page):
    (lab.path / "loops.cc").write_text(
        """template <long A, long B> __attribute__((noinline)) void loops() {
            for (volatile long first = 0; first < A; first = first + 1) {}
            for (volatile long second = 0; second < B; second = second + 1) {}
        }
        int main() { loops<90000000, 1>(); loops<1, 60000000>(); loops<1, 50000000>(); }
        """
    )
    record(lab, lab.build(lab.path / "loops.cc", compiler="g++"))
    page.open(lab)
    assert "first" in page.open_function("loops<90000000")
    assert "second" in page.open_function("loops<1l, 6")
    assert "second" in page.open_function("loops<1l, 5")


def test_every_context_of_a_large_tree_is_kept(lab, page):
    lab.run(BUILD / "tests/tools/generate", "oprofile_data", 100, 1000, BUILD / "operf")
    text = page.open(lab)
    assert block(text, "profile")["pruned_below_percent"] is None and len(text) < 4 << 20
    assert "100,000 samples" in page.text("#selection")
    assert len(lab.report("--format=html", "-t", "1")) < len(text)
