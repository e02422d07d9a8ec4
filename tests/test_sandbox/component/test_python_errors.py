"""No error or piece of work in a Python guest is dropped in silence."""

import textwrap

import pytest

from tests.test_sandbox.component.apps import FILES, FLOW, MAY_BUILD, STEPS, both, result_of, steps

pytestmark = MAY_BUILD

SUMMARIES = {
    "{}['plan']": "KeyError: 'plan'",
    "raise ValueError": "ValueError",
    "sys.exit(3)": "SystemExit: 3",
    "raise ValueError('\\ud800')": "ValueError: \\ud800",
    "raise OSError('down') from KeyError('host')": "OSError: down (caused by KeyError: 'host')",
    "try: 1 / 0\nfinally: [].pop()": (
        "IndexError: pop from empty list (while handling ZeroDivisionError: division by zero)"
    ),
    "raise ExceptionGroup('both', [KeyError('a'), Err('b')])": (
        "ExceptionGroup: both (2 sub-exceptions) [KeyError: 'a'; Err: b]"
    ),
}


async def stack_of(engine, id):
    return (await engine.read.history(id)).events[-1].stack


async def test_an_exception_is_recorded_with_its_type_under_any_error_type(engine):
    await engine.start(steps(), files=FILES)
    for number, (code, summary) in enumerate(SUMMARIES.items()):
        assert await engine.call(f"{STEPS}.run", code, id=f"text-{number}") == {"err": summary}
        failed = await engine.call(f"{STEPS}.run-variant", code, id=f"variant-{number}")
        assert failed["execution_failed"]["reason"] == summary
        for id in f"text-{number}", f"variant-{number}":
            stack = await stack_of(engine, id)
            assert summary.partition(" (")[0] in stack
            assert 'File "steps.py"' in stack and "exec(code, " in stack and "stele_" not in stack
            assert await engine.logs(id) == [line.rstrip() for line in stack.split("\n") if line]


async def test_an_err_keeps_its_cause_and_a_value_that_its_type_cannot_hold(engine):
    await engine.start(steps(), files=FILES)
    code = "raise Err('undone') from KeyError('plan')"
    assert await engine.call(f"{STEPS}.run", code, id="caused") == {"err": "undone"}
    assert await engine.call(f"{STEPS}.run-bare", "raise Err('why')", id="bare") == {"err": None}
    for id, line in ("caused", "KeyError: 'plan'"), ("bare", "Err: why"):
        assert line in await stack_of(engine, id)
        assert line in await engine.logs(id)

    code = "class Declined(Err): pass\nraise Declined('no')"
    assert await engine.call(f"{STEPS}.run", code) == {"err": "no"}


async def test_an_exception_does_not_reveal_a_secret(engine):
    await engine.start(steps(exposed_secrets=["KEY"]), files=FILES, env={"KEY": "sk-live-1"})
    outcome = await engine.call(f"{STEPS}.run-bare", "int(os.environ['KEY'])")
    assert "[secret KEY]" in outcome["execution_failed"]["reason"]
    assert "sk-live-1" not in await engine.dump()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("async def pay(): api.add(1, 2)\npay()", "coroutine 'pay' was never awaited"),
        (
            "class Hold:\n  def __del__(self): steps.run('raise Err(\"no\")')\nhold = Hold()",
            "A finalizer raised Err: no",
        ),
    ],
)
async def test_work_that_was_lost_fails_the_run(engine, code, words):
    await engine.start(*both(), files=FILES)
    assert words in (await engine.call(f"{FLOW}.run", code))["execution_failed"]["reason"]


async def test_an_error_or_unfinished_work_is_not_taken_for_a_result(engine):
    await engine.start(steps(), files=FILES)
    for code, words in ("Err('no')", "returned Err: no"), ("(n for n in [1])", "generator"):
        outcome = await engine.call(f"{STEPS}.run-nothing", code)
        assert words in outcome["execution_failed"]["reason"]


async def test_output_and_errors_that_wait_for_the_exit_are_logged(engine):
    await engine.configure("log_limit", "1MiB")
    await engine.start(steps(), files=FILES)
    code = """
        import atexit, io
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer))
        atexit.register(print, "at exit", end="")
        class File:
            def __del__(self): raise OSError("not saved")
        file = File()
    """
    await engine.call(f"{STEPS}.run", textwrap.dedent(code), id="run")
    assert {"at exit", "OSError: not saved"} <= set(await engine.logs())

    await result_of(engine, STEPS, "print('a' + 'é' * 40_000)", "long")
    assert "".join(await engine.logs("long")) == "a" + "é" * 40_000
