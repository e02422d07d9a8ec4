"""WIT is read and resolved, or refused; and what is generated from it can be read again."""

import re

from broker.deploy.component import wit_output
from broker.deploy.component.signatures import named_types, read_library, skip_reason
from broker.types.wit.model import WitError
from broker.types.wit.parser import read_source
from tests.support.apps import write_app
from tests.test_fuzz.fuzzer import trying

WIT = """package shop:orders@1.2.0;
use money as cash;
interface money { type price = tuple<u32, char>; flags marks { a, b } }
interface cart {
  use cash.{price as cost, marks};
  record item { %type: kind, cost: cost, tags: list<string> } // a comment
  enum kind { food, other }
  variant oops { execution-failed, sold-out(marks) }
  resource till { constructor(); total: func(other: borrow<till>) -> u32; }
  @since(version = 1.0.0)
  add-item: func(item: item, count: option<u8>) -> result<item, oops>;
  clear: func() -> result<_, string>;
}
world shop { import money; export cart; include more:base/all; }
package more:base { interface audit { note: func() -> result; } world all { export audit; } }
"""
WORDS = [
    *("list", "option", "result", "tuple", "borrow", "own", "stream", "future", "map", "json"),
    *("record", "variant", "enum", "flags", "type", "use", "as", "resource", "static", "async"),
    *("item", "kind", "oops", "till", "cart", "money", "all", "u8", "f64", "%", "_", "/*", "A"),
]


def damaged(fuzz):
    """Most damage is only bad syntax, so half of it puts one word in the place of another."""
    if fuzz.random() < 0.5:
        return fuzz.text(WIT, WORDS)
    word = fuzz.choice(list(re.finditer(r"[a-z][a-z0-9-]*", WIT)))
    return WIT[: word.start()] + fuzz.choice(WORDS) + WIT[word.end() :]


def test_wit_is_refused_or_gives_extensions_that_read_back(fuzz, tmp_path):
    generated = 0
    for _ in fuzz.rounds(300):
        with trying(text := damaged(fuzz), WitError):
            library = read_library(write_app(tmp_path, files={"shop.wit": text}))
            for interface in library.exports():
                named_types(library, interface)
                for name, signature in library.signatures(interface).items():
                    skip_reason(name, signature)
            for package, written in wit_output.extensions("activity_stub", tmp_path, []).items():
                generated += 1
                try:
                    assert read_source({"generated.wit": written}).package == package
                except WitError as error:
                    raise AssertionError(f"{error}\n{written}") from None
    assert generated
