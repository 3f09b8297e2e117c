import pytest

from mqcli.outputs.recognition import RESULTS_KIND
from tests.helpers.video_fixtures import CLIPS_DIRECTORY
from tests.outputs.formatting import MARKUP_TEXT, format_results, make_result


def test_otio_clips_reference_whole_source_frames(tmp_path):
    otio = pytest.importorskip("opentimelineio", reason="needs the timeline extra")
    video_with_audio, silent_video = (
        CLIPS_DIRECTORY / "bigbuckbunny.mp4",
        CLIPS_DIRECTORY / "bikes.mp4",
    )
    output = format_results(
        "otio",
        make_result(video_with_audio, ("b", 3, 4.01), (MARKUP_TEXT, 1, 2)),
        make_result(silent_video, ("c", 0, 2)),
    )
    timeline = otio.adapters.read_from_string(output)
    video_track, audio_track = timeline.tracks
    frame_ranges = [
        (clip.name, clip.source_range.start_time.value, clip.duration().value)
        for clip in video_track
    ]
    assert frame_ranges == [(MARKUP_TEXT, 25, 25), ("b", 75, 25), ("c", 0, 50)]
    assert video_track[2].media_reference.target_url == silent_video.resolve().as_uri()
    assert [item.schema_name() for item in audio_track] == ["Clip", "Clip", "Gap"]
    assert timeline.global_start_time.rate == 25
    (path := tmp_path / "timeline.otio").write_text(output)
    assert RESULTS_KIND.recognize(path)
