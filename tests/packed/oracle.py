"""Transformers' own models in float64, with the packed step's dropout masks worked out apart from it."""

import copy
from itertools import count
from unittest import mock

import torch
import torch.nn.functional as F
import transformers as tf

from tests.regularizer import textbook
from tests.regularizer.models import CLASSES, VOCABULARY

_SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
_ROBERTA = _SIZES | {"pad_token_id": 1, "type_vocab_size": 2, "max_position_embeddings": 400}
_DEBERTA = _SIZES | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 24}
_V3 = {
    "position_buckets": 8,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "max_relative_positions": 14,
}
_MODERN = _SIZES | {"num_hidden_layers": 3, "local_attention": 8, "global_attn_every_n_layers": 2}
_MODERN |= dict.fromkeys(["embedding_dropout", "attention_dropout", "mlp_dropout", "classifier_dropout"], 0.1)
_MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1)
_BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
FAMILIES = {
    "bert": (tf.BertConfig, _SIZES),
    "roberta": (tf.RobertaConfig, _ROBERTA),
    "xlm-r": (tf.XLMRobertaConfig, _ROBERTA),
    "camembert": (tf.CamembertConfig, _ROBERTA),
    "distilbert": (tf.DistilBertConfig, {"dim": 24, "n_layers": 2, "n_heads": 2, "hidden_dim": 40}),
    "electra": (tf.ElectraConfig, _SIZES | {"embedding_size": 12}),
    "mpnet": (tf.MPNetConfig, _SIZES | {"pad_token_id": 1}),
    "deberta-v3": (
        tf.DebertaV2Config,
        _DEBERTA | _V3 | {"position_biased_input": False, "pooler_dropout": 0.1},
    ),
    "deberta-v2": (
        tf.DebertaV2Config,
        _DEBERTA | {"max_relative_positions": 6, "type_vocab_size": 2, "embedding_size": 12},
    ),
    "modernbert": (tf.ModernBertConfig, _MODERN),
    "modernbert-mean": (tf.ModernBertConfig, _MODERN | _BIASES | {"classifier_pooling": "mean"}),
}
# Each family's sites in the order in which it draws: the embeddings', those of a layer, and the head's.
_BERT = [0, 1, 3]
_SITES = {
    "bert": (_BERT, [2]),
    "distilbert": ([0, 3], [2]),
    "deberta-v2": ([None, *_BERT], [0, 3]),
    "modernbert": ([0, 1, 2], [3]),
}


def build(name, seed, dtype=torch.float32, **changes):
    """With no weight at its starting 0 or 1, which would hide its use."""
    torch.manual_seed(seed)
    kind, settings = FAMILIES[name]
    common = {"vocab_size": VOCABULARY, "num_labels": CLASSES, "pad_token_id": 0, "initializer_range": 0.2}
    model = tf.AutoModelForSequenceClassification.from_config(kind(**common | settings | changes))
    for each in model.parameters():
        each.data += 0.1 * torch.randn_like(each) * (each.ndim == 1)
    return model.to(dtype)


def batch_for(model, lengths=(5, 40, 1, 9, 23, 12), seed=0):
    """A text may hold the padding token, which RoBERTa gives no position."""
    generator, lengths = torch.Generator().manual_seed(seed), torch.tensor(lengths)
    mask = torch.arange(lengths.max() + 2) < lengths[:, None]
    ids = torch.randint(VOCABULARY, mask.shape, generator=generator).where(mask, model.config.pad_token_id)
    labels = torch.randint(CLASSES, lengths.shape, generator=generator)
    has_types = getattr(model.config, "type_vocab_size", 0) > 1
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels} | (
        {"token_type_ids": ids % 2} if has_types else {}
    )


def mask(seed, site, rows, columns, rate):
    def mix(x):
        x = x % 2**32
        x = (x ^ (x >> 16)) * 0x7FEB352D % 2**32
        x = (x ^ (x >> 15)) * 0x846CA68B % 2**32
        return x ^ (x >> 16)

    drawn = mix(mix(mix(seed + site * 0x9E3779B9) + rows) + columns * 0x9E3779B9)
    return (drawn >> 8 >= rate * 2**24).double() / (1 - rate)


def seed_after(manual_seed):
    """The one that a step draws next."""
    return int(torch.randint(2**31 - 1, (), generator=torch.Generator().manual_seed(manual_seed)))


def exact(model):
    model = copy.deepcopy(model).cpu().double()
    model.config._attn_implementation = "eager"
    return model


def with_masks(model, places, examples, seeds):
    """Replaces torch's dropout. `places` are the tokens' packed rows."""
    config, depth = model.config, model.config.num_hidden_layers
    in_layer, in_head = _SITES.get(config.model_type, (_BERT, [0, 3]))
    projects = getattr(model.base_model.embeddings, "embed_proj", None) is not None
    relative = 4 + 1 + hasattr(getattr(model.base_model, "encoder", None), "LayerNorm")
    sites = [8 * depth + 1 + projects]
    sites += [8 * n + (relative if each is None else each) for n in range(depth) for each in in_layer]
    sites, calls = sites + [8 * (depth + 1) + each for each in in_head], count()

    def dropout(x, p=0.5, training=True, inplace=False):
        if not training:
            return x
        site, columns = sites[next(calls)], torch.arange(x.shape[-1])
        if x.ndim == 4:
            site = site + 4096 * torch.arange(x.shape[1])[:, None, None]
            return x * mask(
                seeds[:, None, None, None], site, places[:, None, :, None], places[:, None, None], p
            )
        if x.ndim == 3:
            return x * mask(seeds[:, None, None], site, places[..., None], columns, p)
        if site < 8 * depth:
            return x * mask(seeds[0], site, torch.arange(len(x))[:, None], columns, p)
        return x * mask(seeds[:, None], site, examples[:, None], columns, p)

    return mock.patch.object(F, "dropout", dropout)


# ModernBERT takes its softmax in float32, where float64's masking value is infinite.
@mock.patch.object(F, "softmax", lambda x, dim, dtype=None: x.softmax(dim))
def expected(model, guide, batches, seeds, layers=(), target="representations", task=None, **options):
    """The loss and its gradient, for the `batches` of all ranks. `task` replaces the mean cross-entropy."""
    model, losses, rows = exact(model), [], []
    total, tokens = sum(len(each["labels"]) for each in batches), options.get("tokens", "all")
    pairs = [each if isinstance(each, tuple) else (each, each) for each in layers]
    for batch, seed in zip(batches, seeds, strict=True):
        live, size = batch["attention_mask"], len(batch["labels"])
        places, logits = live.flatten().cumsum(0).view_as(live) - 1, []
        hook = model.register_forward_hook(lambda *call, seen=logits: seen.append(call[2].logits))
        with hook, with_masks(model, places, torch.arange(size), torch.full((size,), seed)):
            loss, ours = textbook.run(model, batch, [own for own, _ in pairs], pairs and target, tokens)
        losses.append((task(logits[0]) if task else loss) * size / total)
        if pairs:
            theirs = textbook.run(exact(guide).eval(), batch, [other for _, other in pairs], target, tokens)[
                1
            ]
            scale = size if target == "gradients" else 1
            rows.append([each * scale for each in (*ours, *(each.detach() for each in theirs))])
    rows = [torch.cat(each) for each in zip(*rows, strict=True)]
    dense = textbook.dense_cka if options.get("measure") == "cka" else textbook.dense_coscor
    weight = options.get("weight", 10) * (1 if options.get("direction") == "away" else -1)
    loss = sum(losses) + weight * sum(map(dense, rows[: len(pairs)], rows[len(pairs) :]))
    return float(loss.detach()), textbook.gradient_of(loss, model)
