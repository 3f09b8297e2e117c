from mqcli.features.config import FeatureConfig


def test_feature_config_repr_is_stable_for_cache_keys():
    config = FeatureConfig("siglip2", "abc", 0.5, "keyframes-1")
    expected = "Recipe(backbone='siglip2', commit='abc', step_seconds=0.5, sampling='keyframes-1')"
    assert repr(config) == expected


def test_is_compatible_with_ignores_unknown_fields_and_sampling():
    config = FeatureConfig("slowfast", "abc", 16 / 30, "clips-1")
    assert config.is_compatible_with(FeatureConfig.from_step(0.533))
    assert config.is_compatible_with(FeatureConfig("slowfast", "abc", 16 / 30, "clips-2"))
    assert not config.is_compatible_with(FeatureConfig.from_step(0.5))
    assert not config.is_compatible_with(FeatureConfig("siglip2", "", 16 / 30, ""))
    assert not config.is_compatible_with(FeatureConfig("slowfast", "def", 16 / 30, ""))
