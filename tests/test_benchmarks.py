"""Benchmarks are too slow to run here, and some start as they are imported."""

import ast
from pathlib import Path
from symtable import symtable

ROOT = Path(__file__).parent.parent


def defined_in(module):
    path = ROOT / f"{module.replace('.', '/')}.py"
    return set(symtable(path.read_text(), str(path), "exec").get_identifiers())


def test_what_benchmarks_import_from_each_other_exists():
    imports = [
        (node.module, alias.name)
        for path in (ROOT / "benchmarks").glob("**/*.py")
        if ".work" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("benchmarks.")
        for alias in node.names
    ]
    assert imports
    assert [(module, name) for module, name in imports if name not in defined_in(module)] == []
