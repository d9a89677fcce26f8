"""What these tests ask of a server with several models."""

from tests.e2e.harness import wait_for


def states(server):
    return {each["id"]: each["status"]["value"] for each in server.get("/v1/models").json["data"]}


def loaded(server):
    return {name for name, state in states(server).items() if state == "loaded"}


def wait_for_state(server, name, state):
    wait_for(lambda: states(server)[name] == state, f"{name} to be {state}")


def embed(server, model, texts, **fields):
    reply = server.client.embeddings.create(model=model, input=texts, **fields)
    assert [each.index for each in reply.data] == list(range(len(reply.data)))
    return [each.embedding for each in reply.data]


def complete(server, model, prompt="Hello", tokens=8):
    fields = {"max_tokens": tokens, "temperature": 0, "extra_body": {"ignore_eos": True}}
    return server.client.completions.create(model=model, prompt=prompt, **fields).choices[0].text
