"""Ordinary Python work: parsing, objects, regular expressions and JSON."""

import ast
import difflib
import inspect
import json
import re
import sys

source = inspect.getsource(difflib)
for turn in range(int(sys.argv[1]) if sys.argv[1:] else 24):
    tree = ast.parse(source)
    names = sorted(re.findall(r"[A-Za-z_]\w+", ast.unparse(tree)))
    json.loads(json.dumps({name: names.count(name) for name in set(names[:3000])}, indent=1))
    difflib.SequenceMatcher(None, source[:9000], source[turn:9000].replace("e", "a")).ratio()
