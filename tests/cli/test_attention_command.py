import json
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from mqcli import Searcher
from tests.cli.constants import VIDEO
from tests.helpers.synthetic_data import CLASSES


def test_attention_svg_has_literal_title_and_every_level(invoke_mq, warm_cache, tmp_path):
    action = "a man in a car $x^$ <b>"
    shutil.copy(VIDEO, tmp_path / "v.mp4")
    process = invoke_mq("attention", "v.mp4", "-a", action, "-o", "a.svg")
    assert (process.returncode, process.stdout) == (0, "")
    svg = ElementTree.parse(tmp_path / "a.svg").getroot()
    text = "".join(svg.itertext())
    score = json.loads(invoke_mq("query", "v.mp4", "-a", action).stdout)["score"]
    assert f'score {score:.2f}: "{action}" in v.mp4' in text
    assert all(f"encoder, level {level}" in text for level in range(5))
    assert svg.find(".//{*}image") is not None


def test_attention_reports_best_moment_and_score(invoke_mq, trained_directory, tmp_path):
    weights, features = trained_directory / "w.safetensors", trained_directory / "features/d.npy"
    process = invoke_mq("attention", features, "--weights", weights, "-o", "a.PNG")
    moment = next(Searcher(weights).query(features)).moments[0]
    assert process.stderr == (
        f'mq: wrote a.PNG: "{CLASSES[0]}" from {moment.start:g} to {moment.end:g} s, '
        f"score {moment.score:.2f}\n"
    )
    with Image.open(tmp_path / "a.PNG") as image:
        assert image.format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-a", "x", "-o", "a.gif"], ".png"),
        (["-o", "a.png"], "one --action, got 0"),
        (["-a", "x", "-a", "y", "-o", "a.png"], "one --action, got 2"),
    ],
)
def test_attention_rejects_invalid_options(invoke_mq, arguments, cause):
    process = invoke_mq("attention", VIDEO, *arguments)
    assert process.returncode == 2
    assert cause in process.stderr
