"""A subscription that bills every 30 days, for as many years as it lasts.

python -m workers --app jobs:app
"""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel

import stele

app = stele.App("billing")
Plan = Literal["basic", "pro"]
PRICES = {"basic": 900, "pro": 2900}
PERIOD = timedelta(days=30)


class Subscription(BaseModel):
    """What one period passes on to the next."""

    customer: int
    plan: Plan
    due: AwareDatetime
    paid_cents: int = 0


class ChangePlan(BaseModel):
    """Sets the plan for the next charge."""

    plan: Plan


class Cancel(BaseModel):
    """Ends the subscription before its next charge."""


@app.activity
def charge(customer: int, cents: int) -> None:
    # The id differs for each period and is the same on every attempt: an idempotency key.
    print(f"Charged customer {customer} {cents} cents under the key {stele.current().id}")


@app.workflow(messages=[ChangePlan, Cancel])
async def subscription(sub: Subscription) -> Subscription:
    while True:
        stele.set_state(sub)
        stele.set_tags(customer=sub.customer, plan=sub.plan)
        match await stele.receive(ChangePlan, Cancel, timeout=sub.due - datetime.now(UTC)):
            case ChangePlan(plan=plan):
                sub.plan = plan
            case Cancel():
                return sub
            case None:
                await charge(sub.customer, PRICES[sub.plan])
                sub.paid_cents += PRICES[sub.plan]
                sub.due += PERIOD
                stele.continue_as_new(sub)
