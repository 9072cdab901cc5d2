from typing import Literal

from pydantic import BaseModel, Field

from ferrule import Quote


class Ticket(BaseModel):
    customer: Quote = Field(description="The writer's full name", max_length=40)
    order: Quote | None = Field(pattern=r"^ORD-\d{5}$")
    team: Literal["billing", "delivery", "repair"]
