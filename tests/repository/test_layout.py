"""Layout rules that the import contracts cannot express."""

import ast

import grimp
import networkx
from helpers import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "src/dynaplan"


def test_import_graph_has_no_cycles():
    graph = grimp.build_graph("dynaplan", exclude_type_checking_imports=True, cache_dir=None)
    imports = [
        (module, imported) for module in graph.modules for imported in graph.find_modules_directly_imported_by(module)
    ]
    assert len(imports) > 500
    assert list(networkx.simple_cycles(networkx.DiGraph(imports))) == []


def test_code_outside_worlds_does_not_check_world_class():
    trees = {path: ast.parse(path.read_bytes()) for path in PACKAGE_DIRECTORY.rglob("*.py")}
    world_trees = [tree for path, tree in trees.items() if path.is_relative_to(PACKAGE_DIRECTORY / "worlds")]
    world_classes = {node.name for tree in world_trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
    assert {"GymWorld", "Board", "Mdp"} <= world_classes
    violations = [
        f"{path}:{call.lineno}"
        for path, tree in trees.items()
        for call in (ast.walk(tree) if tree not in world_trees else [])
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "isinstance"
        if world_classes & {getattr(node, "id", "") for node in ast.walk(call.args[1])}
    ]
    assert violations == []


def is_world_kind_attribute(node):
    """Whether `node` reads the kind of a world. Other objects, such as Matplotlib axes, have `board` or `grid` too."""
    if not isinstance(node, ast.Attribute):
        return False
    is_world = ast.unparse(node.value).endswith("world")
    return node.attr in ("arena", "is_external") or (is_world and node.attr in ("board", "grid"))


def test_world_kind_check_detects_each_attribute():
    tree = ast.parse("world.board, self.world.grid, config.world.arena, other.is_external, ax.grid, world.gamma")
    detected = {node.attr for node in ast.walk(tree) if is_world_kind_attribute(node)}
    assert detected == {"board", "grid", "arena", "is_external"}
    assert sum(map(is_world_kind_attribute, ast.walk(tree))) == 4


def test_code_outside_worlds_does_not_read_world_kind():
    violations = [
        f"{path}:{node.lineno}: {ast.unparse(node)}"
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "worlds")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_world_kind_attribute(node)
    ]
    assert violations == []
