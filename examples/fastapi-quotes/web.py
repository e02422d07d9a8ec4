"""A web app that starts a workflow, and reports its result. Run it with `uvicorn web:api`."""

from fastapi import FastAPI, HTTPException, Response
from jobs import NotServed, ship
from models import Booking, Parcel

import stele

api = FastAPI()


@api.put("/shipments/{order}", status_code=202)
async def create_shipment(order: int, parcel: Parcel) -> None:
    """Start the order's shipment. A request that is repeated ships nothing more."""
    await ship.options(id=f"shipment-{order}").astart(parcel)


@api.get("/shipments/{order}")
async def read_shipment(order: int, response: Response) -> Booking | None:
    """Wait up to five seconds for the booking, and answer 202 if it takes longer."""
    try:
        run = await ship.aget(f"shipment-{order}")
        return await run.result(timeout=5)
    except TimeoutError:
        response.status_code = 202
        return None
    except NotServed as error:
        raise HTTPException(422, f"No carrier delivers to {error}.") from None
    except stele.Rejected:
        raise HTTPException(404, "This order has no shipment.") from None
