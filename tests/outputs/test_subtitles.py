"""Subtitles, read back by FFmpeg."""

import av
import pytest

from mqcli.errors import UsageError
from tests.outputs.formatting import MARKUP_TEXT, format_results, make_result

pytestmark = pytest.mark.parametrize("format_name", ["srt", "vtt"])


def test_subtitles_decode_to_literal_text_and_times(tmp_path, format_name):
    result = make_result("v.mp4", ("later", 3599.99, 3661.5), (MARKUP_TEXT, 1.25, 2))
    path = tmp_path / f"v.{format_name}"
    path.write_text(format_results(format_name, result), encoding="utf-8")
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        times = [
            tuple(
                float(pts * packet.time_base) for pts in (packet.pts, packet.pts + packet.duration)
            )
            for packet in packets
        ]
        [text] = (cue.ass.decode().split(",", 8)[8] for cue in packets[0].decode())
    assert times == [(1.25, 2), (3599.99, 3661.5)]
    assert text.startswith("<")
    assert "{\\" not in text.replace("\\{{}", "{").replace("{\\\u2060", "")  # no ASS override tag
    visible_text = text.replace("\u2060", "")
    assert visible_text.startswith("<script><i>a</i> --> ")
    assert visible_text.endswith("&lt; b 9 (0.50)")


def test_subtitles_reject_several_inputs(format_name):
    result = make_result("v.mp4", ("run", 1, 2))
    with pytest.raises(UsageError, match="one video"):
        format_results(format_name, result, result)
