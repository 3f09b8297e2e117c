"""The description of how features were extracted."""

import math
from dataclasses import dataclass

HF_PREFIX = "hf:"  # of a backbone that transformers or open_clip loads
_STEP_RELATIVE_TOLERANCE = 1e-3  # --step-seconds may be rounded to three digits


@dataclass(frozen=True)
class FeatureConfig:
    """How features were extracted. An empty string means unknown, as for external formats."""

    backbone: str
    commit: str  # of the backbone's weights; for a checkpoint file, its SHA-256
    step_seconds: float
    sampling: str  # identifies the frame selection and resize filter, and changes when they do

    @staticmethod
    def from_step(step_seconds: float) -> FeatureConfig:
        """Return a config of which only `step_seconds` is known."""
        return FeatureConfig("", "", step_seconds, "")

    @property
    def is_hf_model(self) -> bool:
        """Whether `backbone` is the location of a model, and not the name of a built-in one."""
        return self.backbone.startswith(HF_PREFIX)

    def is_compatible_with(self, other: FeatureConfig) -> bool:
        """Whether both have the same embedding space and step, as far as they are known.

        `sampling` may differ.
        """
        if not math.isclose(
            self.step_seconds, other.step_seconds, rel_tol=_STEP_RELATIVE_TOLERANCE
        ):
            return False
        if self.is_hf_model and other.is_hf_model:
            return self.commit == other.commit  # a model may be moved or renamed
        pairs = (self.backbone, other.backbone), (self.commit, other.commit)
        return all(first == second for first, second in pairs if first and second)

    def __repr__(self) -> str:
        """Part of every feature cache key, so it must not change when a name in the code does."""
        return (
            f"Recipe(backbone={self.backbone!r}, commit={self.commit!r}, "
            f"step_seconds={self.step_seconds!r}, sampling={self.sampling!r})"
        )

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.commit[:7], self.sampling]))
        name = f"{self.backbone} ({details})" if self.backbone else "an unknown backbone"
        return f"{name} with a feature vector every {self.step_seconds:.4g} s"
