import uuid

from wit_world.exports.steps import Hold


def reserve(sku: str, count: int) -> Hold:
    print(f"Reserved {count} of {sku}")
    return Hold(reservation=f"R-{sku}", total_cents=count * 1250)


def release(reservation: str) -> None:
    print(f"Released {reservation}")


def charge(cents: int) -> str:
    payment = f"P-{uuid.uuid4().hex[:8]}"
    print(f"Charged {cents} cents as {payment}")
    return payment


def refund(payment: str) -> None:
    print(f"Refunded {payment}")


def print_label(count: int) -> str:
    # Two items go in a box. The bug is deliberate: an odd count never runs out, but memory does.
    boxes = []
    while count != 0:
        boxes.append(bytearray(1 << 20))
        count -= 2
    return f"shipped, boxes: {len(boxes)}"
