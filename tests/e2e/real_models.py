"""Pretrained models, for the tests that need one."""

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_HUB_REFUSED, _HUB_UNREACHABLE = 3, 4


def pull_or_skip(shoal, repository):
    pulled = shoal.run("pull", repository, timeout=900)
    if pulled.returncode in (_HUB_REFUSED, _HUB_UNREACHABLE):
        pytest.skip(f"the hub does not serve {repository}: {pulled.stderr.strip()}")
    assert pulled.returncode == 0, pulled.stderr
    return pulled.stdout.strip()
