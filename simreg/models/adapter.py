"""A saved PEFT adapter, read as the whole model that it stands for."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from simreg.errors import InputError
from simreg.models.hub import file_of
from simreg.support.storage.files import read_json

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
# The classifier's config. Under its usual name, Transformers would look for the base model beside it.
CLASSIFIER_FILE = "classifier_config.json"
# What PEFT puts before the name of each weight that it saves.
_PREFIX = "base_model.model."
_OUTPUT_LAYERS = ("classifier", "score", "out_proj", "logits_proj", "summary", "linear_out")


@dataclass(frozen=True)
class Adapter:
    source: str
    # The source itself, where the base model's weights lie beside the adapter's.
    base: str

    @classmethod
    def find(cls, source: str, allow_code: bool) -> Self | None:
        file = file_of(source, CONFIG_FILE)
        if file is None:
            return None
        settings = read_json(Path(file))
        if settings.get("num_virtual_tokens"):
            raise InputError(
                f"{source} is a {settings.get('peft_type')} adapter. It adds tokens to each text, so it "
                "cannot be merged into its base model. Use a LoRA adapter or a whole model."
            )
        if not (file_of(source, WEIGHTS_FILE) or allow_code):
            raise InputError(
                f"{source} has no {WEIGHTS_FILE}. Pickled weights can run anything; if you trust them, pass "
                "--allow-code."
            )
        has_base = any(any(Path(source).glob(f"{stem}*")) for stem in ("model*.safetensors", "pytorch_model"))
        base = source if has_base else settings.get("base_model_name_or_path")
        if not base:
            raise InputError(f"{source} names no base model. Set base_model_name_or_path in {CONFIG_FILE}.")
        if not has_base and Path(base).resolve() == Path(source).resolve():
            raise InputError(f"{source} names itself as its base model, in {CONFIG_FILE}.")
        return cls(source, base)

    def config_file(self) -> str | None:
        return file_of(self.source, CLASSIFIER_FILE) or file_of(self.source, "config.json")

    def has_tokenizer(self) -> bool:
        return file_of(self.source, "tokenizer_config.json") is not None

    def with_head(self, config: Any) -> Any:
        """PEFT saves a classifier's head, and nothing that says how many classes it has."""
        for name, tensor in self._weights().items():
            if name.endswith(tuple(f".{layer}.weight" for layer in _OUTPUT_LAYERS)):
                if config.num_labels != len(tensor):
                    config.num_labels = len(tensor)
                config.architectures = ["AutoModelForSequenceClassification"]
        return config

    def embedding_rows(self, model: Any) -> int | None:
        """Where PEFT saved the embeddings, as it does once they were resized. `model` may have no weights."""
        layer = embeddings_name(model).rpartition(".")[2]
        saved = re.compile(rf"\b{layer}\.(token_adapter\.)?(base_layer\.)?weight$")
        return next((len(tensor) for key, tensor in self._weights().items() if saved.search(key)), None)

    def merge_into(self, model: Any) -> tuple[Any, set[str]]:
        """The plain model with the adapter in its weights, and the names of those that it replaced whole."""
        import peft

        config, weights = peft.PeftConfig.from_pretrained(self.source), self._weights()
        if config.task_type != "SEQ_CLS":
            # An adapter of a language model fits the same layers of a classifier.
            config.task_type = None
            weights = {
                name: tensor for name, tensor in weights.items() if not name.endswith("lm_head.weight")
            }
        try:
            with quietly():
                adapted = peft.get_peft_model(model, config)
                expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
                lacking = _that_count(expected - weights.keys())
                if lacking:
                    raise ValueError(f"it lacks {len(lacking):,} of its weights, such as '{lacking[0]}'")
                report: Any = peft.set_peft_model_state_dict(adapted, dict(weights))
                unused = _that_count(report.unexpected_keys)
                if unused:
                    raise ValueError(f"the base model has no place for its weights, such as '{unused[0]}'")
                merged = adapted.merge_and_unload()
        except (ValueError, RuntimeError, NotImplementedError, AttributeError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise InputError(f"Cannot merge the adapter {self.source} into {self.base}: {cause}.") from None
        for parameter in merged.parameters():
            parameter.requires_grad_(parameter.is_floating_point())
        return merged.eval(), {name.removeprefix(_PREFIX) for name in weights}

    def _weights(self) -> dict[str, Tensor]:
        import peft

        return peft.load_peft_weights(self.source, device="cpu")


def embeddings_name(model: Any) -> str:
    return next(name for name, each in model.named_modules() if each is model.get_input_embeddings())


@contextmanager
def quietly() -> Iterator[None]:
    """PEFT warns of what it puts right by itself, such as GPT-2's transposed weights."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="peft")
        yield


def _that_count(names: Iterable[str]) -> list[str]:
    """With `bias: all`, PEFT saves the head's biases again under the names of its own wrappers."""
    return sorted(name for name in names if not {"modules_to_save", "original_module"} & {*name.split(".")})
