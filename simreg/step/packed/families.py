"""Each family of Transformers encoders, as the modules that hold its weights and the order of its parts."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from simreg.step.network import Network
from simreg.step.packed.batch import Unsupported
from simreg.step.packed.positions import Buckets, Relative, Rotary

Part = nn.Module | Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    """[before] → attention → mix → add, between → up → activation → down → add, [after]"""

    heads: int
    qkv: Sequence[nn.Linear]
    mix: nn.Linear
    between: nn.LayerNorm
    up: nn.Linear
    activation: Any
    down: nn.Linear
    after: nn.LayerNorm | None
    # Of attention's probabilities, of mix, of the activation, and of down.
    dropouts: tuple[Any, Any, Any, Any]
    before: nn.LayerNorm | None = None
    # Whether the residual passes the normalizations by, which then serve the branches alone.
    normalizes_first: bool = False
    # How many kinds of score add up, which lowers their scale.
    score_terms: int = 1
    # The greatest distance that a token sees.
    window: int | None = None
    rotary: Rotary | None = None
    relative: Relative | None = None

    @property
    def is_gated(self) -> bool:
        return self.up.out_features == 2 * self.down.in_features

    @property
    def scale(self) -> float:
        return (self.mix.in_features // self.heads * self.score_terms) ** -0.5

    @property
    def modules(self) -> list[nn.Module]:
        """Those with weights of its own."""
        return [
            *self.qkv,
            self.mix,
            self.up,
            self.down,
            *filter(None, [self.before, self.between, self.after]),
        ]


@dataclass(frozen=True)
class Family:
    # By the field of `Tokens` that each looks up. Their sum goes through `below`.
    tables: dict[str, nn.Embedding]
    below: Sequence[nn.Module]
    layers: Sequence[Layer]
    # From the pooled top state to the logits. Empty for a model that is no classifier.
    head: Sequence[Part] = field(default_factory=list)
    pooling: str = "cls"
    # RoBERTa and its kin count positions from just after this token's, and skip it.
    padding_token: int | None = None

    @property
    def reach(self) -> int:
        return max((each.relative.buckets.reach for each in self.layers if each.relative), default=0)


def _embedded(embeddings: Any, layers: Sequence[Layer]) -> Family:
    names = {"ids": "word", "types": "token_type", "positions": "position"}
    tables = {name: getattr(embeddings, f"{each}_embeddings", None) for name, each in names.items()}
    return Family(
        {name: each for name, each in tables.items() if each is not None},
        [*filter(None, [getattr(embeddings, "embed_proj", None)]), embeddings.LayerNorm, embeddings.dropout],
        layers,
        padding_token=getattr(embeddings, "padding_idx", None),
    )


def _bert_layer(layer: Any, own: Any, qkv: Sequence[nn.Linear], mix: nn.Linear, closing: Any) -> Layer:
    """`own` is the attention, and `closing` holds the dropout and the normalization after it."""
    inner, outer = layer.intermediate, layer.output
    return Layer(
        own.num_attention_heads, qkv, mix, closing.LayerNorm,
        inner.dense, inner.intermediate_act_fn, outer.dense, outer.LayerNorm,
        dropouts=(own.dropout, closing.dropout, None, outer.dropout),
    )  # fmt: skip


def _bert(base: Any) -> Family:
    layers = []
    for each in base.encoder.layer:
        own, output = each.attention.self, each.attention.output
        layers.append(_bert_layer(each, own, (own.query, own.key, own.value), output.dense, output))
    family = _embedded(base.embeddings, layers)
    return replace(family, below=[*family.below, *filter(None, [getattr(base, "embeddings_project", None)])])


def _distilbert(base: Any) -> Family:
    layers = []
    for each in base.transformer.layer:
        own, ffn = each.attention, each.ffn
        layer = Layer(
            own.n_heads, (own.q_lin, own.k_lin, own.v_lin), own.out_lin, each.sa_layer_norm,
            ffn.lin1, ffn.activation, ffn.lin2, each.output_layer_norm,
            dropouts=(own.dropout, None, None, ffn.dropout),
        )  # fmt: skip
        layers.append(layer)
    return _embedded(base.embeddings, layers)


def _mpnet(base: Any) -> Family:
    encoder, table, layers = base.encoder, base.encoder.relative_attention_bias, []
    buckets = Buckets.of(lambda distance: encoder.relative_position_bucket(-distance), table)
    for each in encoder.layer:
        own = each.attention.attn
        layer = _bert_layer(each, own, (own.q, own.k, own.v), own.o, each.attention)
        layers.append(replace(layer, relative=Relative(buckets, [table])))
    return _embedded(base.embeddings, layers)


def _deberta(base: Any) -> Family:
    encoder, layers, buckets = base.encoder, [], None
    if base.z_steps > 1:
        raise Unsupported("runs its top layer several times")

    def bucket_at(distance: Tensor) -> Tensor:
        count = encoder.rel_embeddings.num_embeddings
        if encoder.position_buckets > 0:
            bucket = sys.modules[type(base).__module__].make_log_bucket_position
            distance = bucket(distance, encoder.position_buckets, encoder.max_relative_positions)
        return (distance + count // 2).clamp(0, count - 1)

    for each in encoder.layer:
        own, output, relative = each.attention.self, each.attention.output, None
        has_keys, has_queries = "c2p" in own.pos_att_type, "p2c" in own.pos_att_type
        if encoder.relative_attention and (has_keys or has_queries):
            buckets = buckets or Buckets.of(bucket_at, encoder.rel_embeddings)
            norm, prefix = getattr(encoder, "LayerNorm", None), "" if own.share_att_key else "pos_"
            keys = getattr(own, f"{prefix}key_proj") if has_keys else None
            queries = getattr(own, f"{prefix}query_proj") if has_queries else None
            table = [encoder.rel_embeddings, *filter(None, [norm]), own.pos_dropout]
            relative = Relative(buckets, table, (keys, queries))
        layer = _bert_layer(each, own, (own.query_proj, own.key_proj, own.value_proj), output.dense, output)
        layers.append(replace(layer, relative=relative, score_terms=1 + has_keys + has_queries))
    return _embedded(base.embeddings, layers)


def _modernbert(base: Any) -> Family:
    config, turns, layers = base.config, base.rotary_emb, []
    if set(turns.rope_type.values()) & {"dynamic", "longrope"}:
        raise Unsupported("has rotary positions that change with the length of a batch")
    rotary = {
        kind: Rotary(getattr(turns, f"{kind}_inv_freq"), getattr(turns, f"{kind}_attention_scaling"))
        for kind in turns.rope_type
    }
    for each in base.layers:
        own, mlp, is_top = each.attn, each.mlp, each is base.layers[-1]
        layer = Layer(
            config.num_attention_heads, (own.Wqkv,), own.Wo, each.mlp_norm,
            mlp.Wi, mlp.act, mlp.Wo, base.final_norm if is_top else None,
            dropouts=(own.out_drop, own.out_drop, mlp.drop, None),
            before=None if type(each.attn_norm) is nn.Identity else each.attn_norm,
            normalizes_first=True,
            window=config.sliding_window if each.attention_type == "sliding_attention" else None,
            rotary=rotary[each.attention_type],
        )  # fmt: skip
        layers.append(layer)
    below = base.embeddings
    pooling = config.classifier_pooling
    return Family({"ids": below.tok_embeddings}, [below.norm, below.drop], layers, pooling=pooling)


def _two_layer_head(model: Any) -> list[Part]:
    head = model.classifier
    return [head.dropout, head.dense, getattr(head, "activation", torch.tanh), head.dropout, head.out_proj]


def _deberta_head(model: Any) -> list[Part]:
    pooler, activations = model.pooler, sys.modules[type(model).__module__].ACT2FN
    activation = activations[pooler.config.pooler_hidden_act]
    return [pooler.dropout, pooler.dense, activation, model.dropout, model.classifier]


# By the start of the names of its classes: the base model's description, and the classifier's head.
_FAMILIES: dict[str, tuple[Callable[[Any], Family], Callable[[Any], list[Part]]]] = {
    "Bert": (_bert, lambda m: [m.bert.pooler.dense, m.bert.pooler.activation, m.dropout, m.classifier]),
    **dict.fromkeys(["Roberta", "XLMRoberta", "Camembert", "Electra"], (_bert, _two_layer_head)),
    "DistilBert": (_distilbert, lambda m: [m.pre_classifier, torch.relu, m.dropout, m.classifier]),
    "MPNet": (_mpnet, _two_layer_head),
    "DebertaV2": (_deberta, _deberta_head),
    "ModernBert": (_modernbert, lambda m: [m.head.dense, m.head.act, m.head.norm, m.drop, m.classifier]),
}
_PLAIN_MODULES = (nn.Linear, nn.LayerNorm, nn.Embedding, nn.Dropout, nn.Identity, nn.ModuleList, nn.Tanh)
# Hooks from these change no state that a graph could freeze.
_KNOWN_HOOKS = ("transformers.utils.output_capturing", "simreg.models.used_rows")


def describe(network: Network, needs_head: bool) -> Family:
    model, name = network.module, type(network.backbone).__name__.removesuffix("Model")
    if network.pretrained is not model or name not in _FAMILIES:
        raise Unsupported(f"is a {type(model).__name__}")
    if network.is_causal or getattr(model.config, "is_decoder", False):
        raise Unsupported("is a decoder")
    if needs_head and type(model).__name__ != f"{name}ForSequenceClassification":
        raise Unsupported(f"is a {type(model).__name__}, and no sequence classifier")
    for place, module in model.named_modules():
        _check_module(place or "its top", module)
    layers_of, head_of = _FAMILIES[name]
    try:
        family = replace(layers_of(network.backbone), head=head_of(model) if needs_head else [])
    except AttributeError as error:
        raise Unsupported(f"has other modules than usual ({error})") from None
    _check_layers(family)
    return family


def hooks_of(module: nn.Module) -> list[Any]:
    kinds = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return [hook for kind in kinds for hook in kind.values()]


def _check_module(place: str, module: nn.Module) -> None:
    if type(module) not in _PLAIN_MODULES and not type(module).__module__.startswith("transformers."):
        raise Unsupported(f"has a {type(module).__name__} from {type(module).__module__} at {place}")
    # Accelerate wraps the whole model's forward in autocast.
    is_patched = "forward" in vars(module) and "_original_forward" not in vars(module)
    if is_patched or any(getattr(hook, "__module__", "") not in _KNOWN_HOOKS for hook in hooks_of(module)):
        raise Unsupported(f"has a hook on {place}")
    if isinstance(module, nn.Embedding) and (module.sparse or module.max_norm or module.scale_grad_by_freq):
        raise Unsupported(f"has no plain table at {place}")
    if isinstance(module, nn.Dropout) and module.p == 1:
        raise Unsupported(f"drops everything at {place}")


def _check_layers(family: Family) -> None:
    weights = [weight for layer in family.layers for each in layer.modules for weight in each.parameters()]
    if not weights or len(set(weights)) < len(weights):
        raise Unsupported("has no layers with weights of their own")
    for layer in family.layers:
        if type(layer.activation).__name__ != "GELUActivation":
            raise Unsupported(f"has the activation {type(layer.activation).__name__}")
        if {type(each) for each in layer.modules} != {nn.Linear, nn.LayerNorm}:
            raise Unsupported("has a layer with other parts than usual")
