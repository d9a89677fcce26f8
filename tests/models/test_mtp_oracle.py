"""The engine's drafts are held to oracle/mtp.py, so that is held to transformers' layers."""

import numpy as np

from . import model_path
from .oracle.expected import SEEN_BEFORE_DRAFTS, Expected
from .oracle.mtp import Model


def test_glms_head_in_numpy_agrees_with_the_one_in_torch():
    expected = Expected.read("tiny-glm4moe-mtp-head")
    logits = Model(model_path("tiny-glm4moe-mtp")).head_logits(expected.tokens, SEEN_BEFORE_DRAFTS)
    assert np.max(expected.distances(logits)) < 1e-4
