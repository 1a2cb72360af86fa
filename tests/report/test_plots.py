import base64
from xml.etree import ElementTree

import numpy as np
import pytest

from simreg.diagnosis.analysis.figures import plot_compression, plot_heatmap, plot_recovery
from simreg.diagnosis.analysis.probe import Compression
from simreg.diagnosis.analysis.recover import Recovery
from simreg.report.page import _data_address
from simreg.support.plots import colours_of, plot_trade_off

NAME = "_$\\no$ <b>&\x1b 日本"
FIGURES = {
    "compression": lambda: plot_compression({NAME: {NAME: [Compression(np.ones(2), 0)]}}, colours_of([NAME])),
    "recovery": lambda: plot_recovery({NAME: {NAME: Recovery(9, 0.5, 0.4, None)}}),
    "heatmap": lambda: plot_heatmap(np.eye(2, 3), NAME, NAME, "cka"),
    "trade-off": lambda: plot_trade_off({NAME: [("1", 0.0, 1.0)]}, NAME),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FIGURES)
def test_names_are_drawn_as_they_are(kind):
    picture = ElementTree.fromstring(base64.b64decode(_data_address(FIGURES[kind]()).partition(",")[2]))
    texts = [each.text for each in picture.iter("{http://www.w3.org/2000/svg}text")]
    assert sum(NAME.replace("\x1b", "\\x1b") in text for text in texts) == 2


def test_no_two_models_share_a_colour():
    for count in (8, 9, 30):
        assert len(set(colours_of(map(str, range(count))).values())) == count
