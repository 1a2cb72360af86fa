"""The oracle: one padded batch, dense similarity matrices, plain double backward. It uses no SimReg code."""

from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.regularizer.models import PlainNetwork


def dense_coscor(z, h):
    def entries(rows):
        live = rows.detach().abs().amax(1, keepdim=True) > 0
        safe = torch.where(live, rows, 1)
        unit = safe / safe.norm(dim=1, keepdim=True) * live
        return (unit @ unit.T)[~torch.eye(len(rows), dtype=torch.bool)]

    return torch.corrcoef(torch.stack([entries(z), entries(h)]))[0, 1].abs()


def dense_cka(z, h):
    def hsic(a, b):
        n = len(a)
        k, m = ((x @ x.T) * (1 - torch.eye(n)) for x in (a, b))
        return (k * m).sum() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k.sum(0) @ m.sum(0)) / (n - 2)

    return hsic(z, h) / (hsic(z, z) * hsic(h, h)).sqrt()


def neighbour_agreement(z, h):
    """A measure that depends on the order of the rows, and not on their scale."""
    return (F.cosine_similarity(z[1:], z[:-1]) * F.cosine_similarity(h[1:], h[:-1])).mean()


def transformers_layers(model, inputs):
    """The logits, the hidden states that they are computed from, and how to lay those out as the batch."""
    width, seen = inputs["input_ids"].shape[1], []
    if model.config.model_type in ("xlnet", "longformer"):
        # These report copies, which have no gradient.
        is_xlnet = model.config.model_type == "xlnet"
        blocks = model.base_model.layer if is_xlnet else model.base_model.encoder.layer
        with ExitStack() as hooks:
            hooks.enter_context(blocks[0].register_forward_pre_hook(lambda _, args: seen.append(args[0])))
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(lambda *call: seen.append(call[2][0])))
            logits = model(**inputs).logits
        return logits, seen, lambda state: state.transpose(0, 1) if is_xlnet else state[:, :width]
    reader = model.base_model.get_encoder() if model.config.is_encoder_decoder else model
    with reader.register_forward_hook(lambda *call: seen.extend(call[2].hidden_states)):
        return model(**inputs, output_hidden_states=True).logits, seen, lambda state: state[:, -width:]


def run(model, batch, layers, target, tokens="all"):
    """The mean cross-entropy, and the rows of each layer."""
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    to_batch_layout = torch.nn.Identity()
    if isinstance(model, PlainNetwork):
        model.keep_first = True
        logits, states = model.layers(**inputs)
        model.keep_first = False
    else:
        logits, states, to_batch_layout = transformers_layers(model, inputs)
    labels = batch["labels"]
    if labels.ndim == 2:
        logits, labels = logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    loss = F.cross_entropy(logits, labels)
    chosen = [states[layer] for layer in layers]
    if target == "gradients":
        chosen = torch.autograd.grad(loss, chosen, create_graph=True)
    mask = batch["attention_mask"].bool()

    def rows(state):
        if state.ndim == 2:
            return state
        if tokens == "all":
            return state[mask]
        if tokens == "mean":
            return (state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return state[torch.arange(len(state)), mask.cumsum(1).argmax(1) if tokens == "last" else 0]

    return loss, [rows(to_batch_layout(state)) for state in chosen]


def textbook_loss(
    model,
    guide,
    batch,
    layers,
    target="representations",
    direction="toward",
    weight=10.0,
    measure="coscor",
    tokens="all",
):
    pairs = [layer if isinstance(layer, tuple) else (layer, layer) for layer in layers]
    with sdpa_kernel(SDPBackend.MATH):
        loss, zs = run(model, batch, [pair[0] for pair in pairs], target, tokens)
        _, hs = run(guide, batch, [pair[1] for pair in pairs], target, tokens)
    dense = {"coscor": dense_coscor, "cka": dense_cka}.get(measure, measure)
    similarity = sum(dense(z, h.detach()) for z, h in zip(zs, hs, strict=True))
    return loss + (-weight if direction == "toward" else weight) * similarity


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradient_of(loss, model):
    return flat(torch.autograd.grad(loss, trainable(model), materialize_grads=True))


def taken_gradient(model):
    """The model's `.grad` as one vector, which is then cleared."""
    gradient = flat([torch.zeros_like(p) if p.grad is None else p.grad for p in trainable(model)])
    model.zero_grad()
    return gradient


def flat(tensors):
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def relative_error(got, wanted):
    assert wanted.norm() > 0
    return float((got - wanted).norm() / wanted.norm())
