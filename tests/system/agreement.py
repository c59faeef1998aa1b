"""
What each view and export says of each function, in one form, so that tests can compare them.

Each reader takes a lab and a selection of one event, and gives a Reading: each function's self and
total weight by its label, and the text in which the format carries its notes.
"""

import json
import re
from collections import Counter
from typing import NamedTuple

import listings
from lab import BUILD, need


class Reading(NamedTuple):
    costs: dict
    notes: str


def costs_of(stacks):
    """From pairs of a list of labels, outermost first, and a weight."""
    own, total = Counter(), Counter()
    for labels, weight in stacks:
        own[labels[-1]] += weight
        for label in set(labels):
            total[label] += weight
    return {label: (own[label], weight) for label, weight in total.items() if weight}


def unfold(stacks):
    return costs_of((stack.split(";")[1:], weight) for stack, weight in stacks)


def run(lab, format, *arguments):
    return lab.run("opreport", f"--format={format}", *arguments)


def folded(lab, *selection):
    done = run(lab, "folded", *selection)
    lines = (line.rsplit(" ", 1) for line in done.stdout.splitlines())
    return Reading(unfold((stack, int(weight)) for stack, weight in lines), done.stderr)


def tree(lab, *selection):
    report = lab.json("--tree", *selection)
    rows = report["rows"]
    costs = costs_of((row["context"], row["self_weight"]) for row in rows)
    totals = Counter()
    for row in rows:
        totals[row["symbol"]] += row["weight"] * (row["symbol"] not in row["context"][:-1])
    return Reading({f: (costs[f][0], totals[f]) for f in costs}, " ".join(report["notes"]))


def callers(lab, *selection):
    report = lab.json("--tree=callers", *selection)
    roots = [row for row in report["rows"] if len(row["context"]) == 1]
    costs = {row["symbol"]: (row["self_weight"], row["weight"]) for row in roots}
    assert len(costs) == len(roots), "two functions have one label"
    return Reading(costs, " ".join(report["notes"]))


def speedscope(lab, *selection):
    done = run(lab, "speedscope", *selection)
    file = json.loads(done.stdout)
    (profile,), names = file["profiles"], [frame["name"] for frame in file["shared"]["frames"]]
    stacks = ([names[frame] for frame in stack[1:]] for stack in profile["samples"])
    return Reading(costs_of(zip(stacks, profile["weights"])), done.stderr)


def dot(lab, *selection):
    text = run(lab, "dot", "-t", "0", *selection).stdout
    parents = {child: parent for parent, child in re.findall(r"^n(\d+) -> n(\d+)", text, re.M)}
    box = r'^n(\d+) \[label="(.*?)(?: \(recursive\))?\\n[\d.]+% \(\d+\)(?:, self .*?\((\d+)\))?"'
    paths, stacks = {}, []
    for node, label, own in re.findall(box, text, re.M):
        label = re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&")
        paths[node] = paths[parents[node]] + [label] if node in parents else []
        if own:
            stacks.append((paths[node], int(own)))
    return Reading(costs_of(stacks), text.replace('\\l" + "', ""))


def callgrind(lab, *selection):
    """As its readers do, this takes a function's total to be the sum of the calls of it."""
    text = run(lab, "callgrind", *selection).stdout
    names, own, total, is_call = {}, Counter(), Counter(), False
    function = callee = None
    for line in text.splitlines():
        if found := re.fullmatch(r"(c?)fn=\((\d+)\)(?: (.*))?", line):
            callee = names.setdefault(found[2], found[3])
            function = function if found[1] else callee
        elif line.startswith("0x"):
            (total if is_call else own)[callee if is_call else function] += int(line.split()[2])
        is_call = line.startswith("calls=")
    return Reading({f: (own[f], weight) for f, weight in total.items() if weight}, text)


def read_pprof(lab, *selection):
    need("go")
    run(lab, "pprof", "-o", "agreement.pb.gz", *selection)
    env = {**lab.env, "GOTOOLCHAIN": "local", "GOCACHE": str(BUILD / "cache/go")}
    text = lab.run("go", "tool", "pprof", "-raw", "agreement.pb.gz", env=env, timeout=300).stdout
    return listings.Pprof(text), text


def pprof(lab, *selection):
    profile, text = read_pprof(lab, *selection)
    return Reading(unfold(profile.folded().items()), text)


READERS = folded, tree, callers, speedscope, dot, callgrind, pprof


def assert_same(reader, reading, costs, notes):
    found = reading.costs
    if reader is dot:
        # It cuts long names, so those are compared by their costs alone.
        cut = sorted(cost for label, cost in found.items() if re.search(r"\.\.\. #\d+$", label))
        assert cut == sorted(cost for label, cost in costs.items() if label not in found)
        found, costs = ({f: c[f] for f in found.keys() & costs.keys()} for c in (found, costs))
    assert found == costs, reader.__name__
    for note in notes:
        assert " ".join(note.split()) in " ".join(reading.notes.split()), reader.__name__
