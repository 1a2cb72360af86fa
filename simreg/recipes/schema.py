"""The typed recipe."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from simreg.bias import base as bias_kinds
from simreg.bias.base import Bias
from simreg.data.source import DataSource, EvalSource
from simreg.methods.base import Method, build_method
from simreg.plugins import build_named
from simreg.settings import Lora, ModelSource, Precision, Settings, Train


class DataSettings(Settings):
    train: DataSource
    eval: dict[str, EvalSource] = Field(min_length=1)
    max_length: int | None = Field(None, ge=8)

    @field_validator("eval", mode="before")
    @classmethod
    def _name_lone_file(cls, value: Any) -> Any:
        # A set that is itself called `holdout` has a path or a mapping.
        is_share = isinstance(value, dict) and isinstance(value.get("holdout"), float)
        return (
            {"dev": value}
            if isinstance(value, str) or (isinstance(value, dict) and ("path" in value or is_share))
            else value
        )

    @field_validator("eval")
    @classmethod
    def _keep_names_apart(cls, value: dict[str, EvalSource]) -> dict[str, EvalSource]:
        if any("/" in name for name in value):
            raise ValueError("an evaluation set's name cannot contain '/'")
        return value


def development_set(names: Collection[str]) -> str:
    """The evaluation set to choose settings by."""
    return "dev" if "dev" in names else next(iter(names))


class Recipe(Settings):
    model: ModelSource
    lora: Lora | None = None
    data: DataSettings
    bias: SerializeAsAny[Bias] | None = None
    method: SerializeAsAny[Method] = Field(default={}, validate_default=True)
    train: Train = Train()
    baseline: bool = True
    max_loss: float | None = Field(None, ge=0, le=100)
    deepspeed: str = "zero0"
    precision: Precision | None = None
    output: str = Field(min_length=1)

    @field_validator("bias", mode="before")
    @classmethod
    def _build_bias(cls, value: Any, info: ValidationInfo) -> Bias | None:
        return build_named(value, "kind", None, bias_kinds.SHIPPED, Bias, info)

    @field_validator("method", mode="before")
    @classmethod
    def _build_method(cls, value: Any, info: ValidationInfo) -> Method | None:
        return build_method(value, info)

    @model_validator(mode="after")
    def _method_has_its_bias(self) -> Self:
        if self.method.needs_bias and self.bias is None:
            raise ValueError(
                f"the method {self.method.name} needs a bias model. "
                "Add one, such as `bias: {kind: weak-model}`"
            )
        return self

    @model_validator(mode="after")
    def _max_loss_has_its_baseline(self) -> Self:
        if self.max_loss is not None and not self.baseline:
            raise ValueError("max_loss is counted from the baseline. Set baseline=true, or max_loss=null")
        return self
