"""Reads a BPMN file's XML into a tree of elements, whatever its encoding and prefixes."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from stele_core.text import quote, size

MAX_FILE_SIZE = 4 << 20
MAX_DEPTH = 64
MAX_ELEMENTS = 100_000

_MODEL_NAMESPACE = "omg.org/spec/BPMN/"


@dataclass(eq=False, slots=True)
class Element:
    """An XML element. Its name and those of its attributes have no prefixes."""

    name: str
    attributes: dict[str, str]
    line: int
    is_standard: bool  # in BPMN's own namespace, and not an extension's
    children: list["Element"] = field(default_factory=list)
    text: str = ""

    @property
    def id(self) -> str:
        return self.get("id")

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip()

    def flag(self, attribute: str, default: bool = False) -> bool:
        values = {"true": True, "1": True, "false": False, "0": False}
        return values.get(self.get(attribute).lower(), default)

    def reference(self, attribute: str) -> str:
        """Returns the id that an attribute refers to, which some tools write with a prefix."""
        return self.get(attribute).rpartition(":")[2]

    def all(self, name: str) -> list["Element"]:
        return [child for child in self.children if child.name == name]

    def first(self, name: str) -> "Element | None":
        return next(iter(self.all(name)), None)

    def text_of(self, name: str) -> str:
        child = self.first(name)
        return child.text if child else ""

    @property
    def extensions(self) -> list["Element"]:
        return [child for holder in self.all("extensionElements") for child in holder.children]

    def extension(self, name: str) -> "Element | None":
        return next((child for child in self.extensions if child.name == name), None)

    @property
    def event_definitions(self) -> list["Element"]:
        return [
            child
            for child in self.children
            if child.is_standard and child.name.endswith("EventDefinition")
        ]

    def walk(self) -> Iterator["Element"]:
        """Yields this element and the standard ones inside it, leaving out all extensions."""
        yield self
        for child in self.children:
            if child.is_standard and child.name != "extensionElements":
                yield from child.walk()


def parse_document(data: bytes) -> Element:
    """Returns the root. The message of a `ValueError` is written to follow the file's name."""
    if len(data) > MAX_FILE_SIZE:
        raise ValueError(f"is larger than the limit of {size(MAX_FILE_SIZE)}. Split it.")
    builder = _TreeBuilder()
    try:
        builder.parser.Parse(_without_bom(data), True)
    except _Refused as refusal:
        raise ValueError(str(refusal)) from None
    except expat.ExpatError as error:
        raise ValueError(f"is not well-formed XML: {error}. Correct it there.") from None
    except (LookupError, ValueError) as error:
        raise ValueError(f"cannot be decoded: {error}. Save it as UTF-8.") from None
    [root] = builder.open_elements[0].children
    if root.name != "definitions":
        raise ValueError(
            f"is not BPMN 2.0, as its root is {quote(root.name)} and not definitions. "
            "Export it as BPMN 2.0 XML."
        )
    return root


def _without_bom(data: bytes) -> bytes | str:
    """A byte order mark overrules the declaration, which editors leave as it was."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16").lstrip()
    if data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig").lstrip()
    return data.lstrip()


class _Refused(Exception):
    """The document is of a kind that is not read at all."""


class _TreeBuilder:
    """Builds elements from expat's events.

    It resolves prefixes itself, because Orrery accepts files that never declare theirs.
    """

    def __init__(self) -> None:
        self.open_elements = [Element("", {}, 0, True)]
        self._namespaces: list[dict[str, str]] = []
        self._texts: list[list[str]] = []
        self._count = 0
        self.parser = expat.ParserCreate()
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = lambda text: self._texts[-1].append(text)

    def _refuse_doctype(self, *_: object) -> None:
        raise _Refused("has a DOCTYPE, which BPMN does not use. Remove it.")

    def _start(self, tag: str, written: dict[str, str]) -> None:
        self._count += 1
        if self._count > MAX_ELEMENTS:
            raise _Refused(f"has more than {MAX_ELEMENTS:,} XML elements. Split it.")
        if len(self.open_elements) > MAX_DEPTH:
            raise _Refused(f"is nested more than {MAX_DEPTH} elements deep. Flatten it.")
        declared = {}
        attributes: dict[str, str] = {}
        for key, value in written.items():
            prefix, _, name = key.rpartition(":")
            if key == "xmlns" or prefix == "xmlns":
                declared[name if prefix else ""] = value
            elif not prefix:
                attributes[name] = value
            elif name not in ("id", "name", "default"):  # an extension's must not pass for these
                attributes.setdefault(name, value)
        self._namespaces.append(declared)
        prefix, _, name = tag.rpartition(":")
        scopes = reversed(self._namespaces)
        namespace = next((scope[prefix] for scope in scopes if prefix in scope), "")
        is_standard = not namespace or _MODEL_NAMESPACE in namespace
        element = Element(name, attributes, self.parser.CurrentLineNumber, is_standard)
        self.open_elements[-1].children.append(element)
        self.open_elements.append(element)
        self._texts.append([])

    def _end(self, _: str) -> None:
        self.open_elements.pop().text = "".join(self._texts.pop()).strip()
        self._namespaces.pop()
