import pytest

from mqcli.annotations.video_names import match_video_names

# annotated names, input names, and the input that each annotated name matches ("-" for none)
MATCHES = {
    "unique-id": ("x/a.mp4", "y/A.npy", "y/A.npy"),
    "namesake-input": ("falls/01.mp4", "daily/01.mp4 falls/01.mp4", "falls/01.mp4"),
    "namesake-annotation": ("falls/01 daily/01", "data/daily/01.mp4", "- data/daily/01.mp4"),
    "no-namesake-agrees": ("falls/01", "daily/01.mp4 other/01.mp4", "-"),
    "other-root": ("old/x/1.mp4 old/y/1.mp4", "new/y/1.npy new/x/1.npy", "new/x/1.npy new/y/1.npy"),
    "outer-directory": ("s1/x/1 s1/y/1 s2/y/1", "s2/x/1.mp4 s1/y/1.mp4", "- s1/y/1.mp4 -"),
    "top-level-namesake": ("1.mp4 x/1.mp4", "d/1.mp4 d/x/1.mp4", "d/1.mp4 d/x/1.mp4"),
    "backslashes": ("x\\1.mp4 y\\1.mp4", "./y/1.mp4", "- ./y/1.mp4"),
    "prefixed-id": ("v_b a", "v_a.mp4 v_v_b.mp4", "v_v_b.mp4 v_a.mp4"),
    "prefixed-and-plain-id": ("b v_b", "v_b.mp4 v_v_b.mp4", "v_b.mp4 v_v_b.mp4"),
    "prefix-only-in-annotations": ("v_a v_v_b", "a.mp4 v_b.mp4", "a.mp4 v_b.mp4"),
    "exact-id-first": ("a", "v_a.mp4 a.mp4 a_clip.mp4", "a.mp4"),
    "both-affixes": ("v_b", "v_v_b_rgb.npy", "v_v_b_rgb.npy"),
    "features-first": ("a.mp4", "videos/a.mp4 features/a.npy", "features/a.npy"),
    "extension": ("a.mp4", "a.h264 a.mp4", "a.mp4"),
    "numeric-extension": ("a t.264 t.265", "a.264 t.265.mp4", "a.264 - t.265.mp4"),
}


@pytest.mark.parametrize("case", MATCHES)
def test_match_video_names(case):
    annotated, inputs, expected = (names.split() for names in MATCHES[case])
    matches = match_video_names(annotated, inputs)
    assert [matches.get(name, "-") for name in annotated] == expected


@pytest.mark.parametrize(
    ("annotated", "inputs"), [(["1"], ["x/1", "y/1"]), (["x/1", "y/1"], ["1"])]
)
def test_match_video_names_reports_ambiguity(annotated, inputs):
    error = match_video_names(annotated, inputs)[annotated[0]]
    assert str(error).startswith("1: could be any of x/1, y/1")


@pytest.mark.parametrize(
    ("name", "expected_count"), [("y/a.mp4", 1), ("y/a.npy", 0), ("data/x/a.mp4", 0), ("a.mp4", 0)]
)
def test_match_video_names_warns_of_other_directory(caplog, name, expected_count):
    assert match_video_names(["x/a.mp4"], [name]) == {"x/a.mp4": name}
    assert len(caplog.messages) == expected_count
