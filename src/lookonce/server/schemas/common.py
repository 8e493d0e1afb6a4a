"""Schemas that several routers share."""

from typing import Annotated, TypedDict

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

#: The OpenAPI tag of routes that only the app's own page uses.
INTERNAL_TAG = "internal"

ModelNameParameter = Annotated[str, Path(description="A name from `/models`")]


class RequestBody(BaseModel):
    """The base of JSON request bodies. Values are not coerced, so "5" is not a number."""

    model_config = ConfigDict(strict=True)


class ErrorBody(TypedDict):
    """The body of every failed request."""

    error: Annotated[str, Field(description="The cause, and how to fix it")]
