def test_cache_clear_removes_only_cache_entries(invoke_mq, warm_cache, cache_directory):
    (foreign_file := cache_directory / "features/foreign.safetensors").write_text("keep")
    assert f"folder   {cache_directory}\nvideos   1\n" in invoke_mq("cache").stdout
    assert "videos   0\n" in invoke_mq("cache", "clear").stdout
    assert [path for path in cache_directory.rglob("*") if path.is_file()] == [foreign_file]
