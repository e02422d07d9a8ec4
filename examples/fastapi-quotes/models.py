"""The values that the web app and the jobs share."""

from decimal import Decimal

from pydantic import BaseModel, Field


class Parcel(BaseModel):
    """What a customer wants to send."""

    postcode: str
    grams: int = Field(gt=0)


class Quote(BaseModel):
    """A carrier's price for a parcel."""

    carrier: str
    price: Decimal


class Booking(BaseModel):
    """A quote that its carrier has accepted."""

    quote: Quote
    tracking: str
