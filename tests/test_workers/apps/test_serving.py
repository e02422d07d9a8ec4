"""A worker that is given a Python app publishes it, and runs its functions."""

from tests.support.python_apps import call, serve


async def test_any_client_calls_a_function_by_position_or_by_name(engine):
    await serve(
        engine,
        """
        @app.activity
        def add(a: int, b: int = 10) -> int:
            return a + b
        """,
    )
    assert await call(engine, "add", 1, 2) == {"ok": 3}
    assert await call(engine, "add", 1) == {"ok": 11}
    assert await call(engine, "add", b=1, a=2**70) == {"ok": 2**70 + 1}
