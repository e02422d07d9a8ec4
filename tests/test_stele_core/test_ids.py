"""The grammar of ids, which stored data and users' idempotency keys depend on."""

import ast
import re

import pytest

from stele_core import ids
from tests.support.sources import files_with

ULID = "01HZX3K9QW8E7R6T5Y4M3N2P1A"
# In a string, with {} for each field of an f-string.
GRAMMAR = re.compile(r"^(Delay_|E_|[ogn]:(\{\}|$))|\[ogn\]|\.[ogn]:|^\{\}_(d?\d+|d\{\})$")


def knows_the_grammar(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and "\n" not in node.value and GRAMMAR.search(node.value)
    if isinstance(node, ast.JoinedStr):
        text = "".join(
            part.value if isinstance(part, ast.Constant) else "{}" for part in node.values
        )
        joins = r"\{[\w.]*\bid\}(\.(\{[\w.]*member\}|.$)|_\{)"
        return GRAMMAR.search(text) or (" " not in text and re.search(joins, ast.unparse(node)))
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant | ast.Slice):
        return re.search(r"(^|\.)(member|join_set|id)$", ast.unparse(node.value))
    return False


def test_no_other_module_builds_an_id_or_takes_one_apart():
    assert files_with(knows_the_grammar) == {"stele_core/ids.py"}


@pytest.mark.parametrize(
    "code",
    [
        'member[0] == "o"',
        "join_set.id[2:]",
        'f"{id}_1"',
        'f"{self.id}_{count}"',
        'f"{self.id}.{member}"',
        'f"n:{name}"',
        'it.startswith("g:")',
        'it.removeprefix("Delay_")',
    ],
)
def test_that_check_notices(code):
    assert any(map(knows_the_grammar, ast.walk(ast.parse(code))))


@pytest.mark.parametrize(
    ("join_set", "text", "name"),
    [
        (ids.named_set("a_d1-b"), "n:a_d1-b", "a_d1-b"),
        (ids.numbered_set(12), "g:12", ""),
        (ids.one_off_set(3, "send-mail"), "o:3-send-mail", "send-mail"),
        (ids.one_off_set(3), "o:3", ""),
    ],
)
@pytest.mark.parametrize(("root", "stem"), [("order.7", "order.7"), (f"E_{ULID}", ULID)])
def test_what_is_built_reads_back(join_set, text, name, root, stem):
    child, delay = ids.child_member(join_set, 2), ids.delay_member(join_set, 2)
    child_id, delay_id = ids.member_id(root, child), ids.member_id(root, delay)

    assert (child_id, delay_id) == (f"{root}.{text}_2", f"Delay_{stem}.{text}_2")
    assert ids.given_name(join_set) == name
    assert ids.set_of(child) == ids.set_of(delay) == join_set
    assert ids.is_delay(delay) and not ids.is_delay(child)
    assert ids.parent_of(child_id) == (root, child)
    assert ids.member_in(root, child_id) == child
    assert ids.find_delay(delay_id)[0] == (root, delay)
    assert ids.root_of(ids.child_id(child_id, child)) == ids.root_of(delay_id) == root
    assert ids.is_derived(child_id) and ids.is_derived(delay_id) and not ids.is_derived(root)


def test_generated_ids_differ_and_have_one_form():
    made = [ids.generate(), *ids.generate_many(3), ids.with_entropy(f"E_{ULID}", b"\xab" * 32)]
    assert len(set(made)) == 5 and all(map(ids.is_generated, made))
    assert made[-1] == f"E_{ULID[:10]}{'AB' * 8}"
