"""Reads what an activity does, in the attributes of Orrery, Camunda 7 and Camunda 8."""

import re
from functools import partial

from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.expressions import parse_expression, parse_value, variable
from broker.deploy.bpmn.graph import Assignment, Call, Expression, Loop, Node, Script, Term
from broker.deploy.bpmn.report import Report
from stele_core.text import quote

_JAVASCRIPT = "javascript", "js", "ecmascript", "text/javascript", "application/javascript"
_EXPRESSION_LANGUAGES = "", "rhai", "juel", "feel"
_JAVA_ATTRIBUTES = "class", "delegateExpression", "expression"

_parse_feel = partial(parse_expression, feel=True)


def is_task(element: Element) -> bool:
    """Whether a throw or end event names work to do, and so is run as a task."""
    holders = [element, *element.event_definitions]
    names = "topic", *_JAVA_ATTRIBUTES
    return any(
        holder.extension("taskDefinition") or any(map(holder.get, names)) for holder in holders
    )


class ActivityReader:
    """Reads the settings of one element into its node."""

    def __init__(self, element: Element, node: Node, report: Report) -> None:
        self._element = element
        self._node = node
        self._report = report

    def read_topic(self) -> None:
        element = self._element
        node = self._node
        for holder in element, *element.event_definitions:
            definition = holder.extension("taskDefinition")
            node.topic = (
                node.topic or (definition and definition.get("type")) or holder.get("topic")
            )
            if definition and (retries := definition.get("retries")):
                self._read_retries(retries)
            if not node.topic and any(map(holder.get, _JAVA_ATTRIBUTES)):
                message = f"Stele runs no Java, so it is a task on the topic {quote(node.id)}."
                self._report.warn(element, message)
        topic = self._value(node.topic or node.id).tree
        if topic.op == "literal" and isinstance(topic.value, str):
            node.topic = topic.value
        else:
            self._refuse("Its topic cannot be an expression. Write plain text.")
            node.topic = node.id
        node.result_variable = element.get("resultVariable") or None

    def _read_retries(self, text: str) -> None:
        if match := re.fullmatch(r"=?\s*([0-9]{1,6})", text):
            self._node.retries = max(int(match[1]) - 1, 0)  # Camunda 8 counts the first attempt
        else:
            self._refuse(f"Its retries are {quote(text)}. Write a whole number.")

    def read_script(self) -> None:
        element = self._element
        node = self._node
        language = element.get("scriptFormat").lower()
        code = element.text_of("script")
        node.result_variable = element.get("resultVariable") or None
        if extension := element.extension("script"):
            node.result_variable = extension.get("resultVariable") or node.result_variable
            if extension.get("expression"):
                code = extension.get("expression")
                language = "feel"
        if not code:
            self._refuse("It has no script. Write one, or make it a plain task.")
        elif language in _JAVASCRIPT:
            node.script = Script(javascript=code)
            if re.search(r"\bexecution\s*\.\s*[gs]etVariable", code):
                self._refuse(
                    "A script has no execution object. Read variables by name, and store the "
                    "script's last value with resultVariable."
                )
        elif language in _EXPRESSION_LANGUAGES:
            parse = _parse_feel if language == "feel" else parse_expression
            node.script = Script(expression=self._report.parsed(element, parse, code.rstrip(";")))
        else:
            self._refuse(
                f"Scripts in {quote(language)} are not supported. Write javascript, or one "
                "expression of feel, juel or rhai."
            )

    def read_call(self) -> None:
        element = self._element
        called = element.extension("calledElement")
        process = called.get("processId") if called else element.get("calledElement")
        if not process:
            self._refuse("It names no process to call. Give the id of one.")
        call = Call(process=self._value(process))
        self._node.call = call
        binding = called.get("bindingType") if called else element.get("calledElementBinding")
        if binding == "deployment":
            self._report.warn(element, "Stele ignores its binding, and calls the latest version.")
        elif binding not in ("", "latest"):
            self._refuse(f"The binding {quote(binding)} is not supported. Use latest.")
        if called:
            call.all_in = called.flag("propagateAllParentVariables", True)
            call.all_out = called.flag("propagateAllChildVariables", True)
        for mapping in element.extensions:
            if mapping.name in ("in", "out"):
                self._read_passed(mapping, call)

    def _read_passed(self, mapping: Element, call: Call) -> None:
        is_input = mapping.name == "in"
        if mapping.flag("local"):
            self._refuse(f"A local {mapping.name} mapping is not supported. Remove local.")
        if mapping.get("businessKey"):
            call.business_key = self._value(mapping.get("businessKey"))
            if re.fullmatch(r"[$#]\{\s*execution\.\w*[bB]usinessKey\s*\}", call.business_key.text):
                call.business_key = None
                call.inherits_business_key = True
        elif mapping.get("variables") == "all":
            call.all_in |= is_input
            call.all_out |= not is_input
        else:
            source = variable(mapping.get("source"))
            if not source.text:
                source = self._value(mapping.get("sourceExpression"))
            assignments = call.inputs if is_input else call.outputs
            assignments.append(self._assignment(source, mapping.get("target")))

    def read_mappings(self) -> None:
        node = self._node
        if mappings := self._element.extension("ioMapping"):
            for name, assignments in ("input", node.inputs), ("output", node.outputs):
                for mapping in mappings.all(name):
                    source = self._value(mapping.get("source"))
                    assignments.append(self._assignment(source, mapping.get("target")))
            node.drops_result = bool(node.outputs)
            if node.call:
                self._pass_mapped(node.call)
        if mappings := self._element.extension("inputOutput"):
            for name, assignments in ("input", node.inputs), ("output", node.outputs):
                for mapping in mappings.all(f"{name}Parameter"):
                    source = Expression(text=mapping.text, tree=self._parameter(mapping))
                    if mapping.text and not mapping.children:
                        source = self._value(mapping.text)
                    assignments.append(self._assignment(source, mapping.get("name")))

    def _pass_mapped(self, call: Call) -> None:
        """In Camunda 8, a call's mappings apply even if it does not pass all the variables."""
        call.all_out |= self._node.drops_result  # for the outputs to read
        if not call.all_in:
            names = dict.fromkeys(each.target.partition(".")[0] for each in self._node.inputs)
            call.inputs += [Assignment(source=variable(name), target=name) for name in names]

    def _parameter(self, holder: Element) -> Term:
        """Reads a value of Camunda 7, which may be a list or a map of others."""
        if holder.name == "list":
            return Term("list", [self._parameter(item) for item in holder.children])
        if holder.name == "map":
            keys = [entry.get("key") for entry in holder.children]
            return Term("object", [self._parameter(entry) for entry in holder.children], keys)
        if holder.name == "script":
            self._refuse("A script in a mapping is not supported. Use a script task.")
        if holder.children:
            return self._parameter(holder.children[0])
        if holder.text.startswith("=") or not holder.text:
            return Term("literal", value=holder.text or None)
        return self._value(holder.text).tree

    def read_loop(self) -> None:
        settings = self._element.first("multiInstanceLoopCharacteristics")
        if settings is None:
            return
        loop = Loop(sequential=settings.flag("isSequential"))
        self._node.loop = loop
        item = settings.first("inputDataItem")
        collection = settings.get("collection") or settings.text_of("loopDataInputRef")
        loop.item_variable = settings.get("elementVariable") or (item and item.get("name")) or None
        if zeebe := settings.extension("loopCharacteristics"):
            collection = zeebe.get("inputCollection")
            loop.first_counter = 1
            loop.item_variable = zeebe.get("inputElement") or None
            loop.output_collection = zeebe.get("outputCollection") or None
            loop.output_item = self._optional(zeebe.get("outputElement"))
            if bool(loop.output_collection) != bool(loop.output_item):
                self._refuse("Give its loop both outputCollection and outputElement, or neither.")
        loop.collection = self._optional(collection)
        loop.cardinality = self._optional(settings.text_of("loopCardinality"))
        loop.completion = self._optional(settings.text_of("completionCondition"))
        if bool(loop.collection) == bool(loop.cardinality):
            self._refuse("Give its loop either a collection or a loopCardinality.")
        if settings.text_of("loopDataOutputRef"):
            self._refuse("A loopDataOutputRef is not supported. Use outputCollection.")
        if settings.get("behavior") not in ("", "All"):
            self._refuse("A loop cannot throw events. Remove its behavior.")

    def _assignment(self, source: Expression, target: str) -> Assignment:
        if not all(target.split(".")):
            self._refuse(f"A mapping has the target {quote(target)}. Name a variable.")
        return Assignment(source=source, target=target)

    def _optional(self, text: str) -> Expression | None:
        return self._report.parsed(self._element, parse_expression, text) if text else None

    def _value(self, text: str) -> Expression:
        return self._report.parsed(self._element, parse_value, text)

    def _refuse(self, message: str) -> None:
        self._report.refuse(self._element, message)
