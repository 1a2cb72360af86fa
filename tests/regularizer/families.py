"""Each family of `AutoModelForSequenceClassification`, shrunk, against the textbook step.

The suite takes a sample. For all of them: python -m tests.regularizer.families [FAMILY ...]
"""

import sys
import warnings
from collections import Counter

import torch
import transformers as tf
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.models import CLASSES, VOCABULARY, padded_on_the_left, ragged_batch
from tests.regularizer.textbook import gradient_of, relative_error, taken_gradient, textbook_loss

PAD, END = 0, 1
# Whichever of these a family's config has.
_SMALL = {
    size: names.split()
    for size, names in {
        1: "n_group topk_group n_shared_experts num_groups mamba_ngroups",
        2: "num_hidden_layers encoder_layers decoder_layers num_layers num_decoder_layers "
        "num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads "
        "num_experts_per_tok linear_num_key_heads linear_num_value_heads n_mamba_heads mamba_dt_rank",
        4: "num_local_experts num_experts n_routed_experts rotary_dim attention_window mamba_d_state",
        8: "qk_rope_head_dim qk_nope_head_dim kv_lora_rank q_lora_rank "
        "linear_key_head_dim linear_value_head_dim",
        16: "head_dim d_kv d_head v_head_dim kv_channels",
        24: "intermediate_size encoder_ffn_dim decoder_ffn_dim d_ff d_inner dff ffn_dim "
        "moe_intermediate_size shared_expert_intermediate_size",
        32: "hidden_size embedding_size pooler_hidden_size word_embed_proj_dim input_embedding_size "
        "output_embedding_size entity_emb_size",
        VOCABULARY: "vocab_size entity_vocab_size pronunciation_vocab_size shape_vocab_size",
    }.items()
}
_SPECIAL = {
    "axk1": {"head_dim": 8},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "deepseek_v2": {"head_dim": 8},
    "deepseek_v3": {"head_dim": 8},
    "funnel": {"block_sizes": [2, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "layoutlmv3": {"hidden_size": 36, "coordinate_size": 6, "shape_size": 6, "visual_embed": False},
    "lilt": {"hidden_size": 48},
    "mobilebert": {"initializer_range": 0.05, "intra_bottleneck_size": 16},
    "perceiver": {"d_model": 32, "d_latents": 16, "num_latents": 4, "num_self_attends_per_block": 2},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2, "local_attn_chunk_length": 4},
    "t5": {"decoder_start_token_id": PAD},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "hybrid"] * 2,
        "use_mamba_kernels": False,
    },
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "chunk_size": 4, "use_mamba_kernels": False},
}


def small_config(config_class, **changes):
    default = config_class()
    stored = default.to_dict()
    wanted = {name: size for size, names in _SMALL.items() for name in names}
    wanted |= {"pad_token_id": PAD, "eos_token_id": END, "bos_token_id": END, "decoder_start_token_id": PAD}
    wanted |= {"initializer_range": 0.2, "pad_index": PAD}
    settings = {default.attribute_map.get(name, name): value for name, value in wanted.items()}
    settings = {name: value for name, value in settings.items() if name in stored}
    if stored.get("layer_types"):
        settings["layer_types"] = [*dict.fromkeys(stored["layer_types"]), stored["layer_types"][-1]][:2]
    for name in default.sub_configs:
        if (inner := getattr(default, name, None)) is not None:
            settings[name] = small_config(type(inner)).to_dict()
    return config_class(**settings | changes)


def build_family(family, seed, dtype=torch.float64, **changes):
    config = small_config(tf.CONFIG_MAPPING[family], **_SPECIAL.get(family, {}) | changes)
    config.num_labels, config.pad_token_id = CLASSES, PAD
    with torch.device("meta"):
        size = tf.AutoModelForSequenceClassification.from_config(config).num_parameters()
    assert size < 3e7, f"{family} still has {size:,} weights"
    torch.manual_seed(seed)
    # The grouped matrix product of a mixture of experts has no float64.
    model = tf.AutoModelForSequenceClassification.from_config(config, experts_implementation="eager")
    return model.to(dtype).eval()


def batch_with_end_tokens(**options):
    """An encoder-decoder classifies from the one end token of each text."""
    batch = ragged_batch(**options)
    batch["input_ids"].scatter_(1, batch["attention_mask"].sum(1, keepdim=True) - 1, END)
    return batch


def error_of(model, guide, target, layers=(0, 1, 2)):
    batch = batch_with_end_tokens()
    batch = padded_on_the_left(batch) if model.config.model_type == "xlnet" else batch
    Regularizer(model, guide, list(layers), target, token_budget=24, copy_head=False).backward(batch)
    got = taken_gradient(model)
    return relative_error(got, gradient_of(textbook_loss(model, guide, batch, layers, target), model))


def _outcomes(family):
    try:
        model, guide = build_family(family, 0), build_family(family, 1)
        model(**batch_with_end_tokens())
    except Exception as error:
        return [f"unbuilt: {error!r:.200}"] * 2
    outcomes = []
    for target in ("representations", "gradients"):
        try:
            error = error_of(model, guide, target)
            outcomes.append(f"{'exact' if error < 1e-5 else 'WRONG'}: {error:.0e}")
        except Exception as error:
            outcomes.append(f"{'refused' if isinstance(error, InputError) else 'FAILED'}: {error!r:.200}")
            model.zero_grad()
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity_error()
    counts = Counter()
    for family in sys.argv[1:] or MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES:
        outcomes = _outcomes(family)
        counts[tuple(outcome.split(":")[0] for outcome in outcomes)] += 1
        print(family, *dict.fromkeys(outcomes), sep=" | ", flush=True)
    print(*(f"{count} {' and '.join(dict.fromkeys(kinds))}" for kinds, count in counts.items()), sep="; ")
