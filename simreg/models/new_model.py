"""A small BERT and a word-level tokenizer made from the training set alone, with no download."""

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertConfig, PreTrainedTokenizerFast

from simreg.data.examples import Examples
from simreg.settings import NewModel

_MOST_WORDS = 30_000
_POSITIONS = 512
_SPECIAL_TOKENS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


def new_tokenizer(examples: Examples) -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    words.normalizer = normalizers.BertNormalizer()
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    roles = examples.roles
    texts = (chunk.to_pylist() for role in roles for chunk in examples.column(role).chunks)
    special = list(_SPECIAL_TOKENS.values())
    trainer = trainers.WordLevelTrainer(vocab_size=_MOST_WORDS, special_tokens=special, show_progress=False)
    words.train_from_iterator(texts, trainer)
    words.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, words.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=words, model_input_names=inputs, **_SPECIAL_TOKENS)


def new_config(shape: NewModel, vocabulary_size: int) -> BertConfig:
    return BertConfig(
        vocab_size=vocabulary_size,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=4 * shape.width,
        max_position_embeddings=_POSITIONS,
        # BERT's 0.02 suits a width of 768; a narrow model would start with almost no signal.
        initializer_range=0.02 * (768 / shape.width) ** 0.5,
    )
