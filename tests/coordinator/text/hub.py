"""Publishers' tokenizers and templates. A test that needs one is skipped if the hub refuses it."""

import json
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download


@cache
def published_file(model, name):
    try:
        return Path(hf_hub_download(model, name)).read_bytes().decode()
    except OSError as error:
        pytest.skip(f"the hub does not serve {model}: {error}")


def published_template(model):
    settings = json.loads(published_file(model, "tokenizer_config.json"))
    return settings.get("chat_template") or published_file(model, "chat_template.jinja")
