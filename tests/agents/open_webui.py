"""`./run test webui`: Open WebUI takes a document and answers from it, with only Shoal behind it."""

import contextlib
import json
import urllib.request

from tests.e2e.harness import Process, wait_for
from tests.e2e.real_models import SMOLLM2, pull_or_skip
from tests.models.oracle.sentences import EMBEDDER

from .installs import OPEN_WEBUI
from .manual import MODEL_NAME

ADDRESS = "http://127.0.0.1:3000"
FACT = "The harbour master's boat is called Petrel."
CHORES = ["Nets are mended", "The lamp is cleaned", "Ice is delivered", "Crates are counted"]
PAGES = [f"{chore} in week {week}. " * 25 for week in range(5) for chore in CHORES]
DOCUMENT = "\n\n".join([*PAGES[:13], FACT * 15, *PAGES[13:]])


def call(path, body=None, token="", kind="application/json"):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
    with urllib.request.urlopen(urllib.request.Request(ADDRESS + path, data, headers)) as response:
        return json.load(response)


def is_up():
    with contextlib.suppress(OSError):
        return call("/health")
    return False


def upload(text, token):
    head = 'Content-Disposition: form-data; name="file"; filename="log.txt"\r\n'
    form = f"--edge\r\n{head}Content-Type: text/plain\r\n\r\n{text}\r\n--edge--\r\n"
    path = "/api/v1/files/?process_in_background=false"
    return call(path, form.encode(), token, "multipart/form-data; boundary=edge")["id"]


def test_answers_from_a_document(sandbox):
    program = OPEN_WEBUI.program_path(asked_for=True)
    chat, embedder = (pull_or_skip(sandbox.shoal, name) for name in (SMOLLM2, EMBEDDER))
    (config := sandbox.project / "serve.toml").write_text(f"[models.embed]\nmodel = '{embedder}'")
    sandbox.follow_manual("Open WebUI")
    own = {"DATA_DIR": str(sandbox.home), "WEBUI_SECRET_KEY": "test", "OFFLINE_MODE": "true"}
    command = [program, "serve", "--host", "127.0.0.1", "--port", "3000"]

    with sandbox.serving("-m", chat, "--config", config):
        webui = Process(command, sandbox.environment | own, sandbox.project / "webui.log")
        sandbox.shoal.processes.append(webui)
        wait_for(is_up, "Open WebUI", timeout=300)
        account = {"name": "Tester", "email": "tester@example.org", "password": "a long phrase"}
        token = call("/api/v1/auths/signup", account)["token"]
        assert MODEL_NAME in [model["id"] for model in call("/api/models", token=token)["data"]]
        request = {
            "model": MODEL_NAME,
            "messages": [{"role": "user", "content": "What is the harbour master's boat called?"}],
            "files": [{"type": "file", "id": upload(DOCUMENT, token)}],
            "max_tokens": 60,
        }
        answer = call("/api/chat/completions", request, token)["choices"][0]["message"]["content"]

    assert {each.status for each in sandbox.exchanges} == {200}
    assert any(
        each.route == "/v1/embeddings" and FACT in each.body.decode() for each in sandbox.exchanges
    )
    # The prompt has what a search found, and not the whole document.
    prompt = json.dumps(sandbox.exchanges[-1].request["messages"])
    assert FACT in prompt and len(prompt) < len(DOCUMENT) / 2
    assert "Petrel" in answer
