"""The typed recipe."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from simreg.bias import base as bias_kinds
from simreg.bias.base import Bias
from simreg.data.names import category_name
from simreg.data.source import DataSource, EvalSource
from simreg.methods.base import Method, build_method
from simreg.support.plugins import build_named
from simreg.support.settings import Lora, Metric, ModelSource, Precision, Settings, Train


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


class Recipe(Settings):
    model: ModelSource
    lora: Lora | None = None
    data: DataSettings
    bias: SerializeAsAny[Bias] | None = None
    method: SerializeAsAny[Method] = Field(default={}, validate_default=True)
    train: Train = Train()
    # Whether to train one, or a trained classifier of the user's own.
    baseline: Annotated[bool | Annotated[str, Field(min_length=1)], Field(union_mode="left_to_right")] = True
    max_loss: float | None = Field(None, ge=0, le=100)
    metric: Metric = "accuracy"
    reduce: Literal["false-positives", "false-negatives"] | None = None
    false_positive_rate: float | None = Field(None, gt=0, lt=1)
    positive: str | None = None
    deepspeed: str = "zero0"
    precision: Precision | None = None
    report_to: list[Literal["tensorboard", "wandb", "mlflow"]] = Field(default_factory=list)
    output: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _start_from_own_baseline(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(baseline := value.get("baseline"), str):
            with suppress(ValidationError):
                TypeAdapter(bool).validate_python(baseline)
                return value
            return {"model": baseline} | value
        return value

    @field_validator("report_to", mode="before")
    @classmethod
    def _accept_one_monitor(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("positive", mode="before")
    @classmethod
    def _spell_as_a_label(cls, value: Any) -> Any:
        return None if value is None else category_name(value)

    @field_validator("bias", mode="before")
    @classmethod
    def _build_bias(cls, value: Any, info: ValidationInfo) -> Bias | None:
        return build_named(value, "kind", None, bias_kinds.SHIPPED, Bias, info)

    @field_validator("method", mode="before")
    @classmethod
    def _build_method(cls, value: Any, info: ValidationInfo) -> Method | None:
        method = build_method(value, info)
        return method and method.suited_to(info.data.get("bias"))

    @property
    def trains_edits(self) -> bool:
        """Whether it takes listed words out of a model, which needs no labels."""
        return self.bias is not None and not self.bias.needs_labels

    @property
    def is_plain(self) -> bool:
        """Whether it only trains a model, so that there is no repair to judge."""
        is_moved = self.reduce or self.false_positive_rate
        return self.method.name == "none" and not (isinstance(self.baseline, str) or is_moved)

    @model_validator(mode="after")
    def _edits_mend_a_model(self) -> Self:
        if self.bias is None or self.bias.needs_labels:
            return self
        kind = f"bias.kind: {self.bias.kind}"
        if not isinstance(self.baseline, str) or self.model != self.baseline:
            raise ValueError(f"{kind} mends a trained model. Set baseline: MODEL, and leave `model` out")
        for each in self.method.contestants:
            each.without_labels()
        unused = {key: getattr(self, key) for key in ("lora", "reduce", "false_positive_rate")}
        for key, value in (unused | {"data.max_length": self.data.max_length}).items():
            if value is not None:
                raise ValueError(f"{kind} has no use for {key}")
        return self

    @model_validator(mode="after")
    def _method_has_its_bias(self) -> Self:
        for part, needs_groups in {
            f"the method {self.method.name}": self.method.uses_groups,
            "metric: worst_group": self.metric == "worst_group",
            "train.balance: groups": self.train.balance == "groups",
        }.items():
            if needs_groups and not (self.bias and self.bias.is_named):
                raise ValueError(
                    f"{part} needs the groups of a named shortcut. "
                    "Add `bias: {kind: words, words: [A, B]}` or `bias: {kind: column, column: NAME}`"
                )
        if self.method.uses_bias and self.bias is None:
            raise ValueError(
                f"the method {self.method.name} needs a bias model. "
                "Add one, such as `bias: {kind: weak-model}`"
            )
        return self

    @property
    def limit(self) -> float | None:
        return self.method.default_max_loss if self.max_loss is None else self.max_loss

    @model_validator(mode="after")
    def _choice_has_its_baseline(self) -> Self:
        choices = {
            "max_loss": self.limit,
            "reduce": self.reduce,
            "false_positive_rate": self.false_positive_rate,
        }
        for key, value in choices.items():
            if value is not None and not self.baseline:
                part = key if getattr(self, key) is not None else f"the cost of {self.method.name}"
                raise ValueError(f"{part} is counted from the baseline. Set baseline=true")
        if self.reduce and self.false_positive_rate:
            raise ValueError("reduce and false_positive_rate both set the threshold. Keep one of them")
        if self.positive is not None and not (self.reduce or self.false_positive_rate):
            raise ValueError(
                "positive names the class that reduce or false_positive_rate flags. Set one of them"
            )
        return self
