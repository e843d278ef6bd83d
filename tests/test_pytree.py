import copy
import dataclasses
import functools
import operator
import pickle
import random
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest

from pullback import tree, tree_util
from pullback.core.pytree import broadcast_prefix
from pullback.core.tree_codegen import specialised_flatten, specialised_unflatten
from pullback.tree_util import DictKey, GetAttrKey, Partial, PyTreeDef, keystr

Point = namedtuple("Point", "x y")
Pair = namedtuple("Pair", "x y")


@tree_util.register_pytree_node_class
@dataclasses.dataclass
class Box:
    items: tuple
    label: object = None

    def tree_flatten(self):
        return iter(self.items), self.label

    @classmethod
    def tree_unflatten(cls, label, items):
        return cls(items, label)


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    name: str = tree.static(default="dense")


@tree_util.register_static
class Mode(str):
    pass


# A tree, its printed structure, and its leaves by path. The texts are those that JAX prints.
TREES = [
    (1, "*", {"": 1}),
    (None, "None", {}),
    ([(), (1,), None], "[(), (*,), None]", {"[1][0]": 1}),
    ({"b": 1, "a": (2, 3)}, "{'a': (*, *), 'b': *}", {"['a'][0]": 2, "['a'][1]": 3, "['b']": 1}),
    (Point(1, 2), "CustomNode(namedtuple[Point], [*, *])", {".x": 1, ".y": 2}),
    (Box((1,), [3]), "CustomNode(Box[[3]], [*])", {"[<flat index 0>]": 1}),
    (Layer(1, None), "CustomNode(Layer[('dense',)], [*, None])", {".weight": 1}),
    (Mode("fast"), "CustomNode(Mode[fast], [])", {}),
    (OrderedDict(b=1, a=2), "CustomNode(OrderedDict[('b', 'a')], [*, *])", {"['b']": 1, "['a']": 2}),
    (
        defaultdict(int, b=1, a=2),
        "CustomNode(defaultdict[(<class 'int'>, ('a', 'b'))], [*, *])",
        {"['a']": 2, "['b']": 1},
    ),
]


def random_tree(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([None, 1, 2.5, "leaf"])
    items = [random_tree(rng, depth - 1) for _ in range(rng.randrange(3))]
    keyed = list(zip(rng.sample("ab", len(items)), items, strict=True))
    choices = [items, tuple(items), dict(keyed), OrderedDict(keyed), Box(tuple(items), rng.choice([0, [1]]))]
    if len(items) == 2:
        choices += [Point(*items), Pair(*items), Layer(*items)]
    return rng.choice(choices)


@pytest.mark.parametrize(("value", "text", "leaves"), TREES, ids=[row[1] for row in TREES])
def test_structure_leaves_and_paths(value, text, leaves):
    flat, treedef = tree.flatten(value)
    pairs, keyed_treedef = tree.flatten_with_path(value)
    assert repr(treedef) == f"PyTreeDef({text})"
    assert flat == tree.leaves(value) == list(leaves.values())
    assert [(keystr(path), leaf) for path, leaf in pairs] == list(leaves.items())
    assert keyed_treedef == treedef
    rebuilt = tree.unflatten(treedef, iter(flat))
    assert rebuilt == value
    assert type(rebuilt) is type(value)


@pytest.mark.parametrize("seed", range(40))
def test_laws_on_random_trees(seed):
    value = random_tree(random.Random(seed))
    leaves, treedef = tree.flatten(value)
    assert treedef.unflatten(leaves) == specialised_unflatten(treedef)(leaves) == value
    assert treedef.flatten_up_to(value) == list(specialised_flatten(treedef)(value)) == leaves
    assert broadcast_prefix(value, treedef) == leaves
    assert treedef.num_nodes == 1 + sum(child.num_nodes for child in treedef.children())
    assert treedef.compose(tree.structure([0, 0])) == tree.structure(tree.map(lambda x: [x, x], value))
    assert treedef.from_iterable_tree(treedef.walk(lambda items, _: list(items), None, leaves)) == value
    joined = PyTreeDef.from_node_data_and_children(
        tree_util.default_registry, treedef.node_data(), treedef.children()
    )
    for twin in (joined, pickle.loads(pickle.dumps(treedef)), copy.deepcopy(treedef)):
        assert (twin, hash(twin), twin.num_leaves) == (treedef, hash(treedef), len(leaves))


def test_generated_flatten_accepts_exactly_the_trees_that_fit():
    rng = random.Random(0)
    values = [random_tree(rng, depth=2) for _ in range(120)]
    for treedef in map(tree.structure, values):
        flatten = specialised_flatten(treedef)
        for value in values:
            try:
                expected = tuple(treedef.flatten_up_to(value))
            except ValueError:
                expected = None
            assert flatten(value) == expected


def test_generated_code_treats_keys_as_data():
    value = {"'}; raise SystemExit #\n": 1, "{x}": Box((2,), '\\"')}
    leaves, treedef = tree.flatten(value)
    assert specialised_flatten(treedef)(value) == (1, 2)
    assert specialised_unflatten(treedef)(leaves) == value


def test_deep_and_wide_trees():
    deep = functools.reduce(lambda inner, _: [inner], range(700), 7)
    for value in (deep, list(range(5000)), dict.fromkeys(range(5000), 0)):
        leaves, treedef = tree.flatten(value)
        assert specialised_flatten(treedef)(value) == tuple(leaves)
        assert tree.structure(specialised_unflatten(treedef)(leaves)) == treedef


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1], (1,), "at the root: expected a list of length 1, but got a tuple of length 1"),
        ({"a": [1]}, {"a": [1, 2]}, r"at \['a'\]: expected a list of length 1, but got a list of length 2"),
        ([{"a": 1}], [{"b": 1}], r"at \[0\]: expected a dict with keys \['a'\], but got .* \['b'\]"),
        (Layer(0, Point(1, 2)), Layer(0, Pair(1, 2)), r"at \.bias: expected .*Point, but got .*Pair"),
        (Box((1,), "p"), Box((1,), "q"), "static data 'p', but got .* static data 'q'"),
        ([None], [1], r"expected None, but got the leaf 1.\n.*is_leaf"),
    ],
)
def test_mismatch_names_the_place(first, second, message):
    assert tree.structure(first) != tree.structure(second)
    with pytest.raises(ValueError, match=message):
        tree.map(operator.add, first, second)


def test_array_as_static_data_is_an_error_except_on_the_fast_path():
    first, second = Box((), np.ones(2)), Box((), np.ones(2))
    with pytest.raises(ValueError, match="array cannot be static"):
        operator.eq(tree.structure(first), tree.structure(second))
    assert specialised_flatten(tree.structure(first))(second) is None


def test_broadcast():
    treedef = tree.structure(({"a": 0, "b": 0}, [0, None], 0))
    assert broadcast_prefix((1, None, 2), treedef, lambda x: x is None) == [1, 1, None, 2]
    assert tree.broadcast([1, 2], [(0, 0), {"a": None}]) == [(1, 1), {"a": None}]
    with pytest.raises(ValueError, match=r"at \[0\]\['b'\]: the prefix has a list .* the tree has a leaf"):
        broadcast_prefix(({"a": 0, "b": [0]}, 0, 0), treedef)


def test_maps_and_reductions():
    assert tree.map(lambda x, ys: [x, *ys], (1, 2), ([3], [4, 5])) == ([1, 3], [2, 4, 5])
    assert tree.map(len, {"a": [1, 2]}, is_leaf=lambda x: isinstance(x, list)) == {"a": 2}
    assert tree.map_with_path(lambda path, x, y: (path, x + y), {"a": 1}, {"a": 2}) == {
        "a": ((DictKey("a"),), 3)
    }
    [(path, leaf)] = tree.leaves_with_path({"a": [Point([1], None)]}, lambda p, x: p[2:] and x, True)
    assert (keystr(path, simple=True, separator="/"), leaf) == ("a/0/x", [1])
    assert tree.reduce(operator.sub, [1, (2, 3)]) == -4
    assert tree.reduce(operator.sub, [1], 10) == 9
    assert tree.reduce_associative(lambda *pair: pair, list(range(5))) == ((0, 1), (2, (3, 4)))
    assert tree.reduce_associative(max, None, identity=0) == 0
    assert (tree.all([1, (2,)]), tree.all([1, (0,)])) == (True, False)
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert tree.transpose(tree.structure([0, 0]), None, rows) == {"a": [1, 3], "b": [2, 4]}


def test_partial_keeps_an_inner_partial_static():
    outer = Partial(functools.partial(pow, 2), 3, mod=5)
    assert tree.leaves(outer) == [3, 5]
    assert tree.map(lambda x: x + 2, outer)() == 2**5 % 7
    assert tree.leaves(pickle.loads(pickle.dumps(outer))) == [3, 5]


def test_a_class_can_be_registered_after_it_was_a_leaf():
    class Cell:
        content = 4

    cell = Cell()
    assert tree.leaves([cell]) == [cell]
    tree_util.register_pytree_with_keys(
        Cell, lambda cell: ([(GetAttrKey("content"), cell.content)], None), lambda *_: Cell()
    )
    assert tree.leaves([cell]) == [4]
    assert tree_util.flatten_one_level_with_keys(cell) == ([(GetAttrKey("content"), 4)], None)


def record():
    return dataclasses.make_dataclass("Record", ["a", "b"])


def badly_registered():
    cls = record()
    tree_util.register_pytree_node(cls, lambda node: (node.a, node.b), cls)
    return cls(1, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tree.structure([1, 2]).unflatten([1]), ValueError, "Too few leaves"),
        (lambda: tree.structure([1]).unflatten([1, 2]), ValueError, "Too many leaves"),
        (lambda: tree.unflatten([1], tree.structure([1])), TypeError, "structure first"),
        (lambda: tree.leaves({1: 0, "a": 0}), ValueError, "cannot be sorted"),
        (lambda: tree.leaves(badly_registered()), ValueError, "must return a pair"),
        (lambda: tree.reduce_associative(max, []), TypeError, "identity"),
        (lambda: tree.transpose(tree.structure([0]), tree.structure(0), [[1, 2]]), TypeError, "Mismatch"),
        (lambda: tree_util.flatten_one_level(1), ValueError, "leaf type"),
        (lambda: tree_util.register_static(Mode), ValueError, "Duplicate"),
        (lambda: tree_util.register_dataclass(record(), ["a"]), TypeError, "both"),
        (lambda: tree_util.register_dataclass(record(), ["a"], []), ValueError, r"\['b'\] would be lost"),
        (lambda: tree_util.register_dataclass(record(), ["a", "b"], ["c"]), ValueError, r"\['c'\] cannot"),
        (lambda: tree_util.register_dataclass(record(), ["a", "b"], ["b"]), ValueError, "Choose one"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
