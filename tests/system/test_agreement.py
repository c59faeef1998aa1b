"""Every view and export gives each function the same label and costs, and passes on each note."""

import random
import re
import struct
from collections import Counter
from typing import NamedTuple

import agreement
import parts
import pytest
from lab import PROGRAMS, need, outside_data
from quick import PACE, RATE

FILE, KERNEL, JIT = 2, 3, 4
PROGRAM, LIBRARY = ("/bin/app", FILE), ("/lib/libapp.so", FILE)
NOTE = "A note that is too long for one line of a drawing. " * 9 + "Its end."


class Copy(NamedTuple):
    image: tuple
    name: str
    file: str = ""
    line: int = 0
    start: int = 0  # 0 if it is inlined


def functions():
    """Each one's label when all are in a profile, and its copies."""
    starts = iter(range(0x1000, 1 << 20, 0x100))

    def symbols(names, file="", line=0, image=PROGRAM):
        return [Copy(image, name, file, line, next(starts)) for name in names.split(",")]

    def inlined(name, file, line):
        return [Copy(PROGRAM, name, file, line)]

    go, jit = ("/lib/libgo.so", FILE), ("anon", JIT)
    closure = "_ZN4mill4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcde"
    generic = "_ZN4mill3sum17h0123456789abcde"
    return {
        "parse": symbols("parse,parse.cold,parse.constprop.0.isra.0,parse.part.3", "/s/a.c", 5)
        + inlined("parse", "/s/x/../a.c", 5),
        "bare": symbols("bare,bare.cold,bare.isra.0"),
        "helper [a.c]": symbols("helper", "/s/a.c", 20),
        "helper [b.c]": symbols("helper.lto_priv.1", "/s/b.c", 20),
        "init [/s/net/util.c]": symbols("init", "/s/net/util.c", 7),
        "init [/s/disk/util.c]": symbols("init", "/s/disk/util.c", 7),
        "hidden [0x100]": [Copy(PROGRAM, "hidden", start=0x100)],
        "hidden [0x200]": [Copy(PROGRAM, "hidden", start=0x200)],
        "put(char*)": symbols("_Z3putPc,_Z3putPc.cold", "/s/c.cc", 3),
        "put(char**)": symbols("_Z3putPPc", "/s/c.cc", 3) + inlined("_Z3putPPc", "/s/c.cc", 3),
        "norm<float>": symbols("_Z4normIfEvv", "/s/c.cc", 9),
        "norm<double>": symbols("_Z4normIdEvv", "/s/c.cc", 9),
        "Box::Box": symbols("_ZN3BoxC1Ev", "/s/c.cc", 12) + inlined("_ZN3BoxC2Ev", "/s/c.cc", 12),
        "ns::local": symbols("_ZN2nsL5localEv", "/s/c.cc", 15) + inlined("local", "/s/c.cc", 15),
        "run [c.cc:30]": inlined("run", "/s/c.cc", 30),
        "run [c.cc:31]": inlined("run", "/s/c.cc", 31),
        "mill::main::{{closure}} [m.rs:4]": symbols(f"{closure}0E", "/s/m.rs", 4)
        + inlined(f"{closure}0E", "/s/m.rs", 4),
        "mill::sum [0x300]": [Copy(PROGRAM, f"{generic}0E", "/s/m.rs", 9, 0x300)],
        "mill::sum [0x400]": [Copy(PROGRAM, f"{generic}1E", "/s/m.rs", 9, 0x400)]
        + inlined(f"{generic}1E", "/s/m.rs", 9),
        "mill::main::{{closure}} [m.rs:6]": symbols(f"{closure}2E.llvm.7", "/s/m.rs", 6),
        "main.hot": symbols("main.hot", "/s/m.go", 1, go),
        "main.cold": symbols("main.cold", "/s/m.go", 1, go),
        "main.part.func1": symbols("main.part.func1", "/s/m.go", 1, go),
        "JS:step a.js:1": symbols("JS:step a.js:1,JS:step a.js:1", image=jit),
        "JS:step a.js:2": symbols("JS:step a.js:2", image=jit),
        "read": symbols("read"),
        "read [libapp.so]": symbols("read", image=LIBRARY),
        "read [kernel]": symbols("read", image=("/proc/kallsyms", KERNEL)),
    }


class Session:
    """Writes a synthetic one. Each table's columns are as in doc/session-format.md."""

    DIFFERENCES = {2: {1}, 3: {0}, 4: {0, 1}, 6: {0}, 9: {1, 2, 3}, 10: {0, 1, 2, 3}, 11: {0, 1}}
    DIFFERENCES[12] = {0, 2, 3}

    def __init__(self):
        self.tables, self.entries = [{} for _ in range(12)], []
        self.task = self.add(4, 1, 1, "app", "app", 0, self.image(PROGRAM))
        self.shape = self.add(6, 0, self.add(5, "cycles", 0, 1000, 0, 0, 1), 0)
        self.add(7, "note", NOTE)

    def add(self, table, *row):
        if table:
            row = tuple(v and self.add(0, v) or 0 if isinstance(v, str) else v for v in row)
        return self.tables[table].setdefault(row, len(self.tables[table]) + 1)

    def image(self, image):
        return self.add(1, image[0], 0, image[1])

    def frame(self, copies, lines=None):
        """In a symbol, and in what is inlined there."""
        location, image = 0, self.image(copies[0].image)
        for copy, line in zip(copies, lines or [(copy.file, copy.line) for copy in copies]):
            function = self.add(9, image, copy.name, copy.start, *copy[2:4], int(not copy.start))
            location = self.add(10, location, function, *line)
        frame = self.add(2, image, copies[0].start + (location << 24), 0)
        self.add(11, frame, location)
        return frame

    def sample(self, frames, weight):
        node = 0
        for frame in frames:
            node = self.add(3, node, frame)
        self.entries.append((1, 1, weight, node, self.task, self.shape))

    def section(self, table, rows):
        count = bytes([table, len(rows) & 127 | 128, len(rows) >> 7])
        if not table:
            return count + b"".join(text.encode() + b"\0" for text, in rows)
        columns = []
        for position, column in enumerate(zip(*rows)):
            if position in self.DIFFERENCES.get(table, ()):
                steps = (value - last for value, last in zip(column, (0, *column)))
                column = [2 * abs(step) - (step < 0) for step in steps]
            planes = zip(*(struct.pack("<Q", value) for value in column))
            columns.append(b"\10" + b"".join(map(bytes, planes)))
        return count + bytes([len(columns)]) + b"".join(columns)

    def write(self, lab, name="current"):
        tables = b"".join(self.section(n, list(rows)) for n, rows in enumerate(self.tables) if rows)
        entries = self.section(12, self.entries)
        parts.write(
            lab.path, parts.chunk(parts.TABLES, tables), parts.chunk(parts.ENTRIES, entries)
        )
        samples = lab.path / "oprofile_data/samples"
        (samples / "current").rename(samples / name)


def random_session(seed):
    """With the true stacks, and the true weight of each symbol. Every copy is in some stack."""
    draw, session = random.Random(seed), Session()
    copies = [(label, copy) for label, own in functions().items() for copy in own]
    symbols = [item for item in copies if item[1].start]
    hosts = [item for item in symbols if item[1].image == PROGRAM]
    stacks, by_symbol = [], Counter()
    for last in draw.sample(copies, len(copies)) + draw.choices(copies, k=60):
        frames = []
        for item in [*draw.choices(copies, k=draw.randrange(7)), last]:
            if not item[1].start and (not frames or frames[-1][0] not in hosts):
                frames.append([draw.choice(hosts)])
            frames += [[]] * bool(item[1].start)
            frames[-1] = frames[-1] + [item]
            if draw.random() < 0.2:
                frames.append(frames[-1])
        weight = draw.randrange(1, 1 << 30)
        session.sample([session.frame([copy for _, copy in frame]) for frame in frames], weight)
        stacks.append(([label for frame in frames for label, _ in frame], weight))
        by_symbol[frames[-1][0][1].start] += weight
    return session, stacks, by_symbol


@pytest.mark.parametrize("seed", range(4))
def test_random_stacks(lab, seed):
    session, stacks, by_symbol = random_session(seed)
    session.write(lab)
    table = lab.json("-l")
    assert {int(row["address"], 16): row["weight"] for row in table["rows"]} == by_symbol
    owners = {copy.start: label for label, own in functions().items() for copy in own}
    rows = {(r["image"], r["symbol"], owners[int(r["address"], 16)]) for r in table["rows"]}
    assert len({row[:2] for row in rows}) == len(rows) and NOTE in table["notes"]
    for reader in agreement.READERS:
        agreement.assert_same(reader, reader(lab), agreement.costs_of(stacks), [NOTE])


def test_selection_by_name(lab):
    session = Session()
    for own in functions().values():
        for copy in own:
            session.sample([session.frame([copy])] if copy.start else [], 1)
    session.write(lab)
    for names, labels in {
        "parse": {"parse"},
        "pa*,b?re": {"parse", "bare"},
        "norm": {"norm<float>", "norm<double>"},
        "norm<float>": {"norm<float>"},
        "norm<*>": {"norm<float>", "norm<double>"},
        "put": {"put(char*)", "put(char**)"},
        "put(char*)": {"put(char*)"},
        "helper [b.c]": {"helper [b.c]"},
        "main.[ch]o*": {"main.hot", "main.cold"},
    }.items():
        assert set(agreement.folded(lab, "-i", names).costs) == labels
        rest = set(agreement.folded(lab, "-e", names).costs)
        assert rest == set(agreement.folded(lab).costs) - labels


def test_the_halves_of_a_function_are_no_recursion(lab):
    session, (whole, _, _, part, inlined) = Session(), functions()["parse"]
    session.sample([session.frame([whole]), session.frame([part, inlined])], 5)
    session.write(lab)
    assert lab.stacks() == {"app;parse": 5}
    assert [row["recursive"] for row in lab.json("--tree")["rows"]] == [False]
    assert agreement.read_pprof(lab)[0].folded() == {"app;parse": 5}


def test_lambdas_that_were_stored_without_a_place(lab):
    session, main = Session(), Copy(PROGRAM, "main", "/s/c.cc", 1, 0x100)
    for call, line, weight in (20, 5, 1), (20, 6, 2), (21, 6, 4), (22, 9, 8):
        lines = [("/s/c.cc", call), ("/s/c.cc", line)]
        session.sample([session.frame([main, Copy(PROGRAM, "operator()")], lines)], weight)
    session.write(lab)
    assert lab.stacks() == {"app;main;operator() [c.cc:5]": 7, "app;main;operator() [c.cc:9]": 8}


def test_a_difference_matches_what_only_one_side_must_qualify(lab):
    put, other = (functions()[name][0] for name in ("put(char*)", "put(char**)"))
    moved = [Copy(PROGRAM, "run", "/s/c.cc", line, line) for line in (30, 31, 40)]
    for name, copies in ("before", [put, *moved[:2]]), ("after", [put, other, moved[2]]):
        session = Session()
        for copy in copies:
            session.sample([session.frame([copy])], 10)
        session.write(lab, name)
    lines = lab.report("--format=folded", "{", "session:before", "}", "{", "session:after", "}")
    assert set(lines.splitlines()) == {
        "app;put(char*) 10 10",
        "app;put(char**) 0 10",
        "app;run 20 10",
    }


def stem(symbol):
    """Without what tells the copies of a function apart, or its namesakes."""
    suffix = r"(\.(cold|part|isra|constprop|lto_priv|localalias)\b.*)?( \[.*\])?$"
    return re.sub(r"(?<=[CD])\d(?=[EI])", "", re.sub(suffix, "", symbol))


def assert_agreement(lab, *selection):
    costs, table = agreement.callers(lab, *selection).costs, lab.json("-l", "-Dnone", *selection)
    assert sum(own for own, _ in costs.values()) == sum(row["weight"] for row in table["rows"])
    for reader in agreement.READERS:
        agreement.assert_same(reader, reader(lab, *selection), costs, table["notes"])
    # -l charges inlined code to the symbol that holds it, which is the last of a pprof location.
    profile, _ = agreement.read_pprof(lab, "-Dnone", *selection)
    listed, sampled = Counter(), Counter()
    for row in table["rows"]:
        listed[stem(row["symbol"]) if int(row["address"] or "0", 16) else None] += row["weight"]
    for sample in profile.samples:
        name = profile.locations[sample.locations[0]][-1][0]
        sampled[None if name.startswith("[") else stem(name)] += sample.weights[0]
    assert listed == sampled
    return costs, table["notes"]


def record(lab, *command):
    lab.run("operf", *RATE, "-e", "cpu-clock:u", *command)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_namesakes(lab, compiler):
    second = lab.build(
        "namesakes.cc", "-DSECOND", "-c", f"-DPACE={PACE}", name="2.o", compiler=compiler
    )
    record(lab, lab.build("namesakes.cc", second, f"-DPACE={PACE}", compiler=compiler))
    costs, _ = assert_agreement(lab)
    for pattern, count in {
        r"main::.*::operator\(\).*": 4,
        r"\(anonymous namespace\)::(Reader|Writer)::run": 2,
        r"helper \[namesakes.cc:\d+\]": 2,
        r"overloaded\(char\*+\)": 2,
        "instance<(int|double)>": 2,
        "both.*": 1,
        "cloned": 1,
    }.items():
        assert len([label for label in costs if re.fullmatch(pattern, label)]) == count, pattern


def test_the_compiler(lab):
    """Its driver is left out: a namesake in another program gets a longer label in some formats."""
    need("g++")
    (lab.path / "map.cc").write_text("#include <map>\nint f() { return std::map<int, int>()[1]; }")
    compiler = lab.run("g++", "-print-prog-name=cc1plus").stdout.strip()
    text = lab.run("g++", "-E", "map.cc").stdout
    (lab.path / "map.ii").write_text(text)
    record(lab, compiler, "-fpreprocessed", "-quiet", "-O1", "map.ii")
    assert len(assert_agreement(lab)[0]) > 20


def test_go(lab):
    need("go")
    lab.env.update(GOCACHE=str(agreement.BUILD / "cache/go"), GOTOOLCHAIN="local")
    lab.run("go", "build", "-o", "shares", PROGRAMS / "shares.go", timeout=300)
    record(lab, "./shares")
    costs, _ = assert_agreement(lab)
    assert costs["main.spin"][0] > costs["main.a"][0] + costs["main.b"][0] + costs["main.main"][0]


def test_pebs(lab):
    lab.run("opimport", outside_data("recordings/pebs-skylake-sp-loads-weightstruct.data"))
    costs, notes = assert_agreement(lab, "event:memory-latency")
    assert len(costs) > 1 and notes
