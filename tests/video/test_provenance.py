import hashlib
import io

from hypothesis import example, given
from hypothesis import strategies as st

from mqcli.video.provenance import has_marker, write_marker

TEXTS = st.text(st.sampled_from("'\"\\\n\t\x7f\udce9") | st.characters())


@given(TEXTS | st.tuples(TEXTS, TEXTS))
@example("reel")
@example(("/videos/Zoë's.mp4", 'say "it\'s" 🐇'))
def test_marker_hashes_python_literal_of_size_and_content_id(content_id):
    write_marker(file := io.BytesIO(b"video"), content_id)
    digest = hashlib.sha256(ascii((5, content_id)).encode()).digest()
    assert file.getvalue() == b"video\0\0\0\x28free" + digest


def test_has_marker_requires_same_content_id_and_size(tmp_path):
    path = tmp_path / "v.mp4"
    assert not has_marker(path, "reel")
    path.write_bytes(b"video")
    assert not has_marker(path, "reel")
    with path.open("r+b") as file:
        write_marker(file, "reel")
    assert has_marker(path, "reel")
    assert not has_marker(path, ("v.mp4", "run"))
    path.write_bytes(b"edited " + path.read_bytes())
    assert not has_marker(path, "reel")
