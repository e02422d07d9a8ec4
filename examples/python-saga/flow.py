# examples/python-saga/flow.py
from stele_workflow import Err, sleep
from wit_world.imports import steps


def checkout(sku: str, count: int) -> str:
    undo = []
    try:
        hold = steps.reserve(sku, count)
        undo.append(lambda: steps.release(hold.reservation))

        payment = steps.charge(hold.total_cents)
        undo.append(lambda: steps.refund(payment))

        sleep(seconds=3, name="packing")
        return steps.print_label(count)
    except Err as error:
        print(f"Undoing the order: {error}")
        for step in reversed(undo):
            step()
        raise Err("the order was undone") from error
