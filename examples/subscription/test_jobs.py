"""Run these with `pytest`. They need no worker, and a year passes at once."""

from unittest.mock import Mock

from jobs import PERIOD, Cancel, ChangePlan, Subscription, charge, subscription


def subscribe(engine):
    return engine.run(subscription, Subscription(customer=42, plan="basic", due=engine.now))


def test_a_new_plan_is_billed_from_the_next_period(stele_engine):
    run = subscribe(stele_engine)
    run.send(ChangePlan(plan="pro"))
    assert run.published_state["plan"] == "pro"
    stele_engine.advance(days=365)
    run.send(Cancel())
    assert run.result().paid_cents == 900 + 12 * 2900


def test_a_cancel_that_arrives_during_a_charge_stops_the_next_one(stele_engine):
    bank = stele_engine.mock(charge, Mock(side_effect=[ConnectionError(), None]))
    run = subscribe(stele_engine)
    run.send(Cancel())  # while the charge waits for its retry
    stele_engine.advance(days=2 * PERIOD.days)
    assert run.result().paid_cents == 900
    assert bank.call_count == 2
