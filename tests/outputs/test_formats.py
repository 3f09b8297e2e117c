import pytest

from mqcli import MqError, Searcher, save


@pytest.mark.parametrize("search", [Searcher.query, Searcher.rank])
def test_save_keeps_existing_file_if_every_input_failed(tmp_path, search):
    (path := tmp_path / "moments.jsonl").write_text("previous")
    with pytest.raises(MqError, match="no such file"):
        save(search(Searcher(), "missing.mp4", "a dog"), path, force=True)
    assert path.read_text() == "previous"
