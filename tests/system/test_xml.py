"""OProfile's XML, as Python's parser reads it."""

import re
import xml.etree.ElementTree as ElementTree

import pytest


def parse(lab, *arguments):
    return ElementTree.fromstring(lab.report("-X", *arguments))


def count(element):
    return sum(int(child.text) for child in element.findall("count"))


def names_in(profile):
    return {data.get("id"): data.get("name") for data in profile.iter("symboldata")}


class TestOneEvent:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        program = shared_lab.build("shares", name='a<b>&"\x01')
        shared_lab.run("operf", "-e", "cpu-clock:u", "-F", 4000, program, 100)
        return shared_lab

    def test_counts_agree_with_the_table(self, lab):
        profile = parse(lab, "event:cpu-clock")
        assert profile.get("schemaversion") == "3.1"
        assert profile.get("title") == "opreport -X event:cpu-clock "
        assert profile.find("options").get("session") == "event:cpu-clock"
        assert profile.find("setup/eventsetup").get("eventname") == "cpu-clock:u"
        names = names_in(profile)
        found = sorted((names[s.get("idref")], count(s)) for s in profile.iter("symbol"))
        assert found == sorted((r["symbol"], r["samples"]) for r in lab.json("-l")["rows"])
        for binary in profile.findall("binary"):
            assert count(binary) == sum(
                map(count, binary.findall("symbol") + binary.findall("module"))
            )
        assert f'{lab.path}/a<b>&"\\x01' in [b.get("name") for b in profile.findall("binary")]

    def test_details_lines_and_code(self, lab):
        profile = parse(lab, "-dg")
        data = next(d for d in profile.iter("symboldata") if d.get("name") == "spin")
        assert data.get("file").endswith("/shares.c") and int(data.get("line")) > 0
        symbol = profile.find(f"binary/symbol[@idref='{data.get('id')}']")
        details = profile.findall(f"detailtable/symboldetails[@id='{data.get('id')}']/detaildata")
        assert (symbol.get("detaillo"), symbol.get("detailhi")) == ("0", str(len(details) - 1))
        assert sum(map(count, details)) == count(symbol)
        code = bytes.fromhex(profile.find(f"bytestable/bytes[@id='{data.get('id')}']").text)
        program = next(lab.path.glob("a<*"))
        start, size = re.search(r"(\w+) (\w+) t spin", lab.run("nm", "-S", program).stdout).groups()
        assert int(data.get("startingaddr"), 16) == int(start, 16)
        assert len(code) == int(size, 16) and code in program.read_bytes()
        assert all(0 <= int(d.get("vmaoffset"), 16) - int(start, 16) < len(code) for d in details)

    def test_callers_and_callees(self, lab):
        profile = parse(lab, "-c")
        names = names_in(profile)
        symbols = {names[s.get("idref")]: s for s in profile.findall("binary/symbol")}
        callers = {names[s.get("idref")]: count(s) for s in symbols["spin"].find("callers")}
        arcs = [row for row in lab.json("-c")["rows"] if row["callee_symbol"] == "spin"]
        assert callers == {row["caller_symbol"]: row["samples"] for row in arcs}
        assert {"b", "c"} <= set(callers)
        assert count(symbols["spin"].find("callees/symbol[@self]")) == count(symbols["spin"])
        assert symbols["main"].find("callers/module").get("name").endswith("libc.so.6")

    def test_threshold_and_mistakes(self, lab):
        assert list(names_in(parse(lab, "-t", 50)).values()) == ["spin"]
        assert "no -a" in lab.fails("opreport", "-X", "-a")
        assert "no xml form" in lab.fails("opreport", "-X", "--tree")
        assert "ignored" in lab.run("opreport", "-X", "-s", "symbol").stderr


def test_threads_cpus_and_events(lab):
    events = "cpu-clock:250000:0:0:1,page-faults:1"
    lab.run("operf", "-t", "-e", events, "sh", "-c", f"'{lab.build('shares')}' 30; true")
    profile = parse(lab)
    assert [c.get("event") for c in profile.find("classes")] == ["0", "1"]
    process = next(p for p in profile.findall("process") if p.get("name").endswith("/shares"))
    assert [thread.get("tid") for thread in process.findall("thread")] == [process.get("pid")]
    for name, event in ("c0", "cpu-clock"), ("c1", "page-faults"):
        rows = lab.json(f"event:{event}", "-l", "--merge=all", "image:shares")["rows"]
        counts = process.findall(f"thread/module/count[@class='{name}']")
        assert sum(int(c.text) for c in counts) == sum(row["samples"] for row in rows)
    by_cpu = parse(lab, "--separate=cpu")
    assert all(c.get("cpu") and c.get("event") for c in by_cpu.find("classes"))
    assert sum(map(count, by_cpu.findall("binary"))) == sum(map(count, profile.findall("process")))
