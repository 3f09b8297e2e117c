from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import get_gray_indices, make_gray_frames, sample_video


def test_mpegts_signal_loss_keeps_timestamps(tmp_path):
    times = [index / FPS + 20 * (index >= 10) for index in range(20)]
    samples, _ = sample_video(write_video(tmp_path / "v.ts", make_gray_frames(20), times=times))
    assert get_gray_indices(samples) == [2, 7, *[9] * 40, 12, 17]


def test_concatenated_mpegts_continues_without_gap(tmp_path):
    path, frames = tmp_path / "v.ts", make_gray_frames(30)
    parts = [write_video(path, part).read_bytes() for part in (frames[:20], frames[20:])]
    path.write_bytes(b"".join(parts))
    samples, _ = sample_video(path)
    assert get_gray_indices(samples) == [2, 7, 12, 17, 22, 27]
