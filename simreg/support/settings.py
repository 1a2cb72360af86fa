"""The typed pieces that recipes, bias models and methods share."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from simreg.errors import suggest

# Keys that leave each step's gradient as it is. They are no part of a stage's key or of a
# report's setting, and a run may go on under other values.
FREE_KEYS = {"output", "report_to", "save_steps", "token_budget", "on_collapse", "cache_gib"}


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
    step: Literal["auto", "packed", "generic"] = "auto"
    token_budget: int | None = Field(None, ge=1)
    eval_steps: int | None = Field(None, ge=1)
    patience: int | None = Field(None, ge=1)
    save_steps: int = Field(500, ge=1)
    on_collapse: Literal["stop", "warn"] = "stop"
    balance: Literal["none", "classes", "groups"] = "none"
    top_layers: int | None = Field(None, ge=1)
    cache_gib: float = Field(4.0, ge=0)

    @property
    def is_watched(self) -> bool:
        """Whether a stage is scored while it trains."""
        return bool(self.eval_steps or self.patience)

    def overridden(self, overrides: dict[str, Any]) -> "Train":
        return Train.model_validate(self.model_dump() | overrides)


def flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys of a recipe that are set and not free."""
    for key, value in section.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif value is not None and not _is_free(prefix, key):
            yield f"{prefix}{key}", value


def _is_free(prefix: str, key: str) -> bool:
    """A label or a plug-in's key may have one of those names too."""
    return key in FREE_KEYS and (
        prefix.endswith("train.") or prefix + key in ("output", "report_to", "method.cache_gib")
    )


def development_set(names: Collection[str]) -> str:
    """The evaluation set to choose settings by."""
    return "dev" if "dev" in names else next(iter(names))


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


class Lora(Settings):
    """The keys of peft.LoraConfig, less those that change the base model or need data to start from."""

    r: int = Field(8, ge=1)
    lora_alpha: float = Field(8, gt=0)
    lora_dropout: float = Field(0.0, ge=0, lt=1)
    target_modules: Annotated[list[str], Field(min_length=1)] | str | None = None
    exclude_modules: list[str] | str | None = None
    modules_to_save: list[str] | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    rank_pattern: dict[str, PositiveInt] = Field(default_factory=dict)
    alpha_pattern: dict[str, PositiveFloat] = Field(default_factory=dict)
    bias: Literal["none", "all", "lora_only"] = "none"
    lora_bias: bool = False
    use_rslora: bool = False
    use_dora: bool = False
    fan_in_fan_out: bool = False
    init_lora_weights: Literal[True, "gaussian", "orthogonal"] = True
    task_type: Literal["SEQ_CLS"] = "SEQ_CLS"


# The keys of `train` that one stage sets for itself.
TrainOverrides = Annotated[dict[str, Any], AfterValidator(_checked_overrides)]
ModelSource = Annotated[
    Annotated[str, Field(min_length=1), Tag("<name>")] | Annotated[NewModel, Tag("<new>")],
    Discriminator(lambda value: "<new>" if isinstance(value, dict | NewModel) else "<name>"),
]
Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_group"]
Precision = Literal["fp32", "bf16", "bf16-mixed", "fp16"]
