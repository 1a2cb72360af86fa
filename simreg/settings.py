"""The typed pieces that recipes, bias models and methods share."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from simreg.errors import suggest


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return value


class Train(Settings):
    epochs: int = Field(3, ge=1)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(64, ge=1)
    lr: float = Field(2e-5, gt=0)
    warmup: float = Field(0.1, ge=0, le=1)
    weight_decay: float = Field(0.01, ge=0)
    dropout: float | None = Field(None, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**32)
    token_budget: int | None = Field(None, ge=1)
    save_steps: int = Field(500, ge=1)
    on_collapse: Literal["stop", "warn"] = "stop"

    def overridden(self, overrides: dict[str, Any]) -> "Train":
        return Train.model_validate(self.model_dump() | overrides)


def _checked_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    return Train.model_validate(overrides).model_dump(exclude_unset=True)


class NewModel(Settings):
    """A small BERT with random weights, whose vocabulary is the training set's words."""

    layers: int = Field(2, ge=1)
    width: int = Field(64, ge=1)
    heads: int = Field(4, ge=1)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        return self


# The keys of `train` that one stage sets for itself.
TrainOverrides = Annotated[dict[str, Any], AfterValidator(_checked_overrides)]
ModelSource = Annotated[
    Annotated[str, Field(min_length=1), Tag("<name>")] | Annotated[NewModel, Tag("<new>")],
    Discriminator(lambda value: "<new>" if isinstance(value, dict | NewModel) else "<name>"),
]
Precision = Literal["fp32", "bf16", "fp16"]
