"""A search by class name, as the prior of a detector that has few examples of a class."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mqcli.features.features import Features
from mqcli.features.pooling import pool_steps
from mqcli.moments.moments import Moments
from mqcli.utils.arrays import FloatArray, normalize_l2

PROTOTYPE_COUNT = 512
_NOVELTY_DISTANCE = 0.22  # the cosine distance to the nearest prototype at which novelty is 1
_MIN_SCORE = 0.01
_CHUNK_STEPS = 4096

# Takes texts and their embeddings. Returns moments in steps, labelled by the index of the text.
TextSearch = Callable[[Features, Sequence[str], FloatArray], Moments]


class TextEvidence(NamedTuple):
    """What the class names find in one video, and how much that counts."""

    moments: Moments
    novelty: FloatArray  # (steps,): 0 for training footage, about 1 for another scene
    odds: FloatArray  # see `TextPrior`

    def pool(self, group_size: int) -> TextEvidence:
        """Return the evidence in the steps of `pool_steps`."""
        moments = replace(self.moments, segments=self.moments.segments / group_size)
        return TextEvidence(moments, pool_steps(self.novelty[:, None], group_size)[:, 0], self.odds)


class TextPrior(NamedTuple):
    """The parameters, which `fit_text_prior` computes."""

    embeddings: FloatArray  # (classes, feature_dim): of the class names
    # (classes,): the weight of a name against that of the class's examples, at a novelty of 1.
    odds: FloatArray
    prototypes: FloatArray  # (PROTOTYPE_COUNT, feature_dim): unit-length training features

    @staticmethod
    def get_shapes(feature_dim: int, class_count: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each field."""
        shapes = (class_count, feature_dim), (class_count,), (PROTOTYPE_COUNT, feature_dim)
        return dict(zip(TextPrior._fields, shapes, strict=True))

    def collect_evidence(
        self, features: Features, classes: Sequence[str], search_text: TextSearch
    ) -> TextEvidence:
        """Search `features` for those of `classes` whose `odds` are positive."""
        labels = np.flatnonzero(self.odds > 0)
        names = [classes[label] for label in labels.tolist()]
        found = search_text(features, names, self.embeddings[labels])
        moments = replace(found, labels=labels[found.labels])[found.scores >= _MIN_SCORE]
        chunks = np.split(features.embeddings, range(0, len(features.embeddings), _CHUNK_STEPS)[1:])
        cosines = [(normalize_l2(x.astype(np.float32)) @ self.prototypes.T).max(1) for x in chunks]
        novelty = np.square((1 - np.concatenate(cosines)) / _NOVELTY_DISTANCE)
        return TextEvidence(moments, novelty, self.odds)
