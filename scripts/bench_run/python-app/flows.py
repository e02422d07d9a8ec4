from wit_world.imports import api, sums


def chain(steps: int, in_python: bool) -> int:
    add, total = sums.add if in_python else api.add, 0
    for step in range(steps):
        total = add(total, step)
    return total
