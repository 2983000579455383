"""Annotations for what the JSON Schema says of a field beyond its Python type.

`report/schema.json` is generated from the result types, and a field's docstring becomes its description.
"""

from collections.abc import Callable
from typing import Annotated, Any


class Schema:
    """JSON Schema keywords for the annotated type. Only the generator reads them, through pydantic."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords

    def __get_pydantic_json_schema__(
        self, core_schema: Any, generate: Callable[[Any], dict[str, Any]]
    ) -> dict[str, Any]:
        return generate(core_schema) | self.keywords


Share = Annotated[float, Schema(minimum=0, maximum=1)]
NotNegative = Annotated[float, Schema(minimum=0)]
Unbounded = Annotated[float, Schema(type=["number", "null"])]  # may be infinite, which JSON gives as null
