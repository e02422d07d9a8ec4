"""Both kinds of expression parse into one kind of tree."""

import pytest

from broker.deploy.bpmn.expressions import parse_expression, parse_value


def shown(term):
    if term.op in ("literal", "name"):
        return repr(term.value) if term.op == "literal" else term.value
    extra = [] if term.value is None else [str(term.value)]
    return f"({' '.join([term.op, *map(shown, term.args), *extra])})"


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        *((text, "(> n 5)") for text in ("${n > 5}", "${n} > 5", "n > 5", "#{n gt 5}", "= n>5")),
        ("1 - 2 - 3 * -4.5", "(- (- 1 2) (* 3 (negate 4.5)))"),
        ("a || b && !c == d", "(or a (and b (== (not c) d)))"),
        ("not empty order or notes ne null", "(or (not (empty order)) (!= notes None))"),
        ("a ? 'it\\'s }' : b ? 1 : 2 % 3", '(if a "it\'s }" (if b 1 (% 2 3)))'),
        ("a.empty[0].größe", "(member (index (member a empty) 0) größe)"),
        ('= if a = 1 then "\\ud83d\\ude00" else iffy', "(if (== a 1) '😀' iffy)"),
        (
            "= not(is  defined(a.b)) and count([]) >= 0",
            "(and (not (defined (member a b))) (>= (count (list)) 0))",
        ),
        ('= {a: true, "b c": `d e`}', "(object True d e ['a', 'b c'])"),
    ],
)
def test_an_expression_has_this_tree(text, tree):
    expression = parse_expression(text)
    assert shown(expression.tree) == tree
    assert expression.feel == text.startswith("=")


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("n > 5", "'n > 5'"),
        ("${n}", "n"),
        ("=n", "n"),
        ("PT${n + 1}M", "(template 'PT' (+ n 1) 'M')"),
        ("it's ${a}#{'}'}", "(template \"it's \" a '}')"),
    ],
)
def test_bare_text_in_a_value_is_a_literal(text, tree):
    assert shown(parse_value(text).tree) == tree


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${a order}", 'from "order}"'),
        ("${a = 1}", "the others with =="),
        ("= a == 1", "FEEL compares with ="),
        ("${items.size() > 0}", "cannot be read"),
        ("= sum(a)", 'calls "sum"'),
        ("= count(a, b)", "Give 1"),
        ("= items[price > 3]", "filters a list"),
        ("= a +", "ends too early"),
        ("${a", "never closed"),
        ("= 9007199254740993", "too large"),
        pytest.param("=" + "-" * 5000 + "1", "nested more than 100", id="deep"),
        pytest.param("=" + "1" * 10_000, "longer than 10,000", id="long"),
    ],
)
def test_anything_else_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_value(text)
