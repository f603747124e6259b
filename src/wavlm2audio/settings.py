"""The base of every typed configuration, and the choices that several interfaces offer."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Method = Literal["auto", "attention", "knn", "linear", "flow"]
Protocol = Literal["default", "published"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
