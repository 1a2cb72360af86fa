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

    def accuracy(field):
        flags = ["--transformer", "random", "--model", tmp_path / "model", "--lr", "5e-3", "--field", field]
        return run("audit", path, *flags, "--json")[0]["models"]["transformer-random"]["accuracy"]

    assert accuracy("claim") > 0.7 and accuracy("evidence") < 0.6
