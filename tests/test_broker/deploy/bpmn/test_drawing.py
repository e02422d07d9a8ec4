"""A diagram keeps its file's coordinates, or is laid out with nothing in the way of anything."""

from itertools import combinations, pairwise
from random import Random

from broker.deploy.bpmn.diagram import Box
from tests.test_broker.deploy.bpmn.diagrams import SAMPLES, document, drawn


def overlap(one, other):
    is_beside = one.right <= other.left or other.right <= one.left
    return not (is_beside or one.bottom <= other.top or other.bottom <= one.top)


def by_id(parts):
    return {part.id: part for part in parts}


def test_coordinates_are_kept_and_only_what_lacks_them_is_laid_out():
    outer, inner = drawn(SAMPLES["leave"]).sheets
    assert by_id(outer.shapes)["check"].box == Box(240, 80, 100, 80)
    assert by_id(outer.edges)["f2"].points == [(340, 120), (395, 120)]
    assert by_id(outer.edges)["f3"].marker == "default"
    assert (inner.title, set(by_id(inner.shapes))) == ("Tell the team", {"begin", "greet"})


def test_a_node_with_unusable_coordinates_is_still_drawn():
    [sheet] = drawn(SAMPLES["leave"].replace('x="240" y="80"', 'x="NaN" y="80"')).sheets
    assert {"check", "greet", "form"} <= set(by_id(sheet.shapes))


def test_a_layout_has_pools_lanes_data_and_notes():
    [sheet] = drawn(SAMPLES["fulfilment"]).sheets
    shapes = by_id(sheet.shapes)
    inside = {
        "review": "sales",
        "pick": "prepare",
        "prepare": "depot",
        "rule": "shop",
        "ledger": "shop",
    }
    for inner, outer in inside.items():
        assert overlap(shapes[inner].box, shapes[outer].box)
    assert not overlap(shapes["review"].box, shapes["depot"].box)
    assert {"confirmation", "about", "writes"} <= set(by_id(sheet.edges))


def test_in_any_graph_no_shape_covers_another_or_a_flow():
    random = Random(0)
    for _ in range(100):
        count = random.randint(1, 12)
        tags = random.choices(["task", "exclusiveGateway"], k=count)
        body = "".join(f'<{tag} id="n{number}"/>' for number, tag in enumerate(tags))
        for number in range(random.randint(0, 2 * count)):
            source, target = random.choices(range(count), k=2)
            body += f'<sequenceFlow id="f{number}" sourceRef="n{source}" targetRef="n{target}"/>'
        [sheet] = drawn(document(f'<startEvent id="start"/>{body}')).sheets
        boxes = [shape.box for shape in sheet.shapes]
        assert not any(overlap(one, other) for one, other in combinations(boxes, 2)), body
        for edge in sheet.edges:
            for start, end in map(sorted, pairwise(edge.points)):
                stretch = Box(*start, end[0] - start[0], end[1] - start[1])
                assert 0 in (stretch.width, stretch.height), body
                assert not any(overlap(stretch, box) for box in boxes), (edge.id, body)
