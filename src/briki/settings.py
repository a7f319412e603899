"""The base of every block of settings that a user can write."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from briki.errors import nearest


class UnknownKeyError(ValueError):
    """A key that a block of settings does not have."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Settings(BaseModel):
    """A frozen, typed block of settings that answers an unknown key with the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise UnknownKeyError(key, f"unknown key. {nearest(str(key), cls.model_fields)}")
        return given
