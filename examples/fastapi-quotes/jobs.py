"""Asks several carriers for a price, and books the cheapest.

CARRIERS_URL=https://carriers.example python -m workers --app jobs:app
"""

import asyncio
import os

import httpx
from models import Booking, Parcel, Quote

import stele

app = stele.App("shipping")
CARRIERS = "ant", "bee", "cat"
http: httpx.AsyncClient


class NotServed(Exception):
    """There is no delivery to this postcode."""


@app.on_start
def connect() -> None:
    global http
    http = httpx.AsyncClient(base_url=os.environ["CARRIERS_URL"])


def check(response: httpx.Response) -> None:
    if response.status_code == 429:
        raise stele.RetryAfter(float(response.headers.get("Retry-After", 1)))
    response.raise_for_status()


@app.activity(retries=2, timeout=10, raises=[NotServed])
async def get_quote(carrier: str, parcel: Parcel) -> Quote:
    response = await http.get(f"/{carrier}/price", params=parcel.model_dump())
    if response.status_code == 404:
        raise NotServed(parcel.postcode)
    check(response)
    return Quote(carrier=carrier, price=response.json()["price"])


@app.activity
async def book(quote: Quote, parcel: Parcel) -> Booking:
    # The id is the same on every attempt, so the carrier can tell a retry from a second parcel.
    headers = {"Idempotency-Key": stele.current().id}
    response = await http.post(f"/{quote.carrier}/book", json=parcel.model_dump(), headers=headers)
    check(response)
    return Booking(quote=quote, tracking=response.json()["tracking"])


@app.workflow(raises=[NotServed])
async def ship(parcel: Parcel) -> Booking:
    requests = [asyncio.wait_for(get_quote(carrier, parcel), 30) for carrier in CARRIERS]
    answers = await asyncio.gather(*requests, return_exceptions=True)
    quotes = [answer for answer in answers if isinstance(answer, Quote)]
    if not quotes:
        raise NotServed(parcel.postcode)
    return await book(min(quotes, key=lambda quote: quote.price), parcel)
