"""The audit's Transformer option, on the real trainer."""

from transformers import BertModel

from simreg.models.new_model import new_config, new_tokenizer
from simreg.settings import NewModel
from tests.audit.planted import as_examples, as_file, planted


def test_a_new_model_finds_the_planted_shortcut_in_its_field_alone(tmp_path, run, capsys):
    columns = planted("claim", rows=1000)
    tokenizer = new_tokenizer(as_examples(columns))
    tokenizer.save_pretrained(tmp_path / "model")
    BertModel(new_config(NewModel(layers=1, width=32), len(tokenizer))).save_pretrained(tmp_path / "model")
    path = as_file(tmp_path / "d.jsonl", columns)
    capsys.readouterr()

    def models(field, weights):
        flags = ["--transformer", weights, "--model", tmp_path / "model", "--lr", "5e-3", "--field", field]
        return run("audit", path, *flags, "--json")[0]["models"]

    both = models("claim", "both")
    random, pretrained = both["transformer-random"], both["transformer-pretrained"]
    assert min(random["accuracy"], pretrained["accuracy"]) > 0.7
    # Both are scored on the same held-out fifth.
    assert (random["count"], random["majority"]) == (pretrained["count"], pretrained["majority"])
    assert 150 < random["count"] < 250
    assert models("evidence", "random")["transformer-random"]["accuracy"] < 0.6
