"""Writes a fuzz target's seeds and dictionary: python -m tests.fuzz.seeds TARGET FOLDER

Every seed is accepted. The top of each *_target.cc says what form its inputs have.
"""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.models.presets import PRESETS

from .request_seeds import request_seeds

ROOT = Path(__file__).parents[2]
MICRO = PRESETS["micro"]
DENSE = replace(MICRO, layers=1, experts=0, experts_used=0, shared_ffn=0, mtp=False)
MICRO_MODELS = [
    replace(MICRO, layers=1),
    replace(DENSE, architecture="qwen35", layers=4, tied=True),
    replace(DENSE, architecture="qwen3", tied=True),
    replace(MICRO, architecture="qwen3moe", layers=1, shared_ffn=0, mtp=False),
    replace(DENSE, architecture="qwen2"),
    replace(DENSE, architecture="llama"),
]

EDGES = [0, 1, 2**15, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1]
BINARY_WORDS = [edge.to_bytes(4 if edge < 2**32 else 8, "little") for edge in EDGES]
BINARY_WORDS += [struct.pack("<f", float(text)) for text in ("nan", "inf", "-inf", "3e38", "1e-45")]
VARINT_WORDS = [b"\xff" * length + end for length in (1, 2, 4, 9) for end in (b"\1", b"\7", b"\17")]
TEXT_WORDS = [
    word.encode()
    for word in (
        *map(str, EDGES),
        *("-1", "-9223372036854775808", "1e308", "1e999", "0.5", "null", "true", "[]", "{}", '""'),
        *("\\u0000", "\\ud800", "é", "世", "😀", "\u0301", "\u2028", "\r\n"),
    )
]

TOOL = {
    "name": "rain",
    "description": "SECRET",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
CALL = {"id": "1", "type": "function", "function": {"name": "rain", "arguments": {"c": "SECRET"}}}
CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi SECRET"},
        {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [CALL]},
        {"role": "tool", "content": "SECRET", "tool_call_id": "1"},
    ],
    "tools": [{"type": "function", "function": TOOL}],
}


def gguf_seeds() -> Iterator[bytes]:
    import gguf

    from tests.models.synthetic import write_model

    fused = [replace(MICRO_MODELS[index], fused=True) for index in (3, 4)]
    quantized = replace(MICRO_MODELS[2], hidden=32, ffn=32, types="Q8_0")
    for preset in (*MICRO_MODELS, *fused, quantized):
        with tempfile.TemporaryDirectory() as folder:
            path = write_model(preset, Path(folder) / "model.gguf", template="x")
            yield path.read_bytes()[: gguf.GGUFReader(path).data_offset]


def safetensors_seeds() -> Iterator[bytes]:
    from tests.models.checkpoint import CHECKPOINTS, write_checkpoint

    def packed(path: Path) -> bytes:
        data = path.read_bytes()
        if path.suffix == ".safetensors":
            end = 8 + int.from_bytes(data[:8], "little")
            data = bytes(8) + data[8:end] + b"\n" + data[end:]
        elif b"head_dim" not in data:  # a head is wider than these models
            data = data.replace(b'"hidden_size"', b'"head_dim": 16, "hidden_size"')
        return path.name.encode() + b"\n" + data

    for preset in MICRO_MODELS:
        checkpoint = replace(CHECKPOINTS[preset.architecture], preset=preset)
        with tempfile.TemporaryDirectory() as folder:
            write_checkpoint(checkpoint, Path(folder))
            yield b"\n--- ".join(map(packed, sorted(Path(folder).iterdir())))
    header = json.dumps({"w": {"dtype": "F16", "shape": [2, 1], "data_offsets": [0, 4]}}).encode()
    for length in (0, len(header) + 1):
        yield b"model.safetensors\n" + length.to_bytes(8, "little") + header + b"\n1234"


def imatrix_seeds() -> Iterator[bytes]:
    import numpy as np

    from tests.models.oracle.importance import write_matrix

    stacks = {"blk.0.attn_q.weight": 1, "blk.0.ffn_down_exps.weight": 3}
    sums = {name: np.arange(4 * count, dtype="f4").reshape(-1, 4) for name, count in stacks.items()}
    yield struct.pack("<i", len(sums)) + b"".join(
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 2, each.size) + each.tobytes()
        for name, each in sums.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        arrays = {f"{name}.in_sum2": each for name, each in sums.items()}
        arrays |= {f"{name}.counts": each[:, :1].copy() for name, each in sums.items()}
        yield write_matrix(Path(folder) / "imatrix.gguf", arrays).read_bytes()


def template_seeds() -> Iterator[bytes]:
    from tests.coordinator.text.jinja.test_jinja import snippets

    def seed(source: str, variables: dict) -> bytes:
        return f"{source}\0{json.dumps(variables)}".encode()

    for source, variables in snippets("snippets.txt"):
        used = {name: value for name, value in variables.items() if name in source}
        yield seed(source, used).replace(b"w\\u00f6rld", b"SECRET").replace(b"pear", b"SECRET")
    paths = [ROOT / "tests/models/chat_template.jinja"]
    if folder := os.environ.get("SHOAL_TEST_TEMPLATES"):
        paths += sorted(Path(folder).glob("*.jinja"))
    for path in paths:
        yield seed(path.read_text(), CHAT | {"add_generation_prompt": True})


def tokenizer_seeds() -> Iterator[bytes]:
    vocabularies = [
        "1ba\n1aba\n1abab\n+b a\n+ab a\n+ab ab",
        "1Ġa\n1ĠĠ\n1Ã©\n112\n1'll\n+Ġ Ġ\n+Ġ a\n+Ã ©\n+1 2\n+x y",
        "3<a>\n4<a>>\n5[PAD]\n6a\n1<|endoftext|>\n3aab\n+aa b\n=eos_token_id 265\n=eot_token_id -1",
    ]
    texts = [
        "abababa aaaaa\n\n\n  We'LL  1234 aab",
        "<|im_start|>é世😀e\u0301 \u00a0\t\r\n<a>><a<think> </think><|endoftext|>",
    ]
    rules = "qwen35 qwen2 llama-bpe glm4 gpt-4o minimax-m2 deepseek-v3 smollm gpt-2"
    for rule in rules.split():
        for lines in vocabularies:
            for text in texts:
                yield f"{rule}\n=bos_token_id 260\n{lines}\n\n{text}".encode() + b"\xe4\xb8\xff"


def step_seeds() -> Iterator[bytes]:
    def encode(letter: str, kind: str, text: str) -> bytes:
        command = ["protoc", f"--encode=shoal.v1.{kind}", "shoal/v1/cluster.proto"]
        return letter.encode() + subprocess.check_output(
            command, input=text.encode(), cwd=ROOT / "proto"
        )

    greedy = "samples {repeat_penalty: 1 top_p: 1 top_logprobs: 2 all_logits: true}"
    drawn = """samples {temperature: 0.8 top_k: 5 top_p: 0.9 min_p: 0.1 presence_penalty: 1
        frequency_penalty: 1 repeat_penalty: 1.1 penalty_window: 4 seed: 1 position: 3
        biased_tokens: 9 biases: -2 recent: [1, 1, 2] logprobs: true}"""
    masked = "samples {repeat_penalty: 1 temperature: 1 top_p: 0.5 allowed {%s}}"
    steps = {
        1: f"segments {{length: 1 outputs: 1 pages: 0}} {drawn}",
        4: f"""segments {{slot: 1 position: 30 length: 3 outputs: 2 pages: [3, 0]}}
            segments {{slot: 2 position: 1 length: 1 outputs: 1 pages: 1}}
            {greedy} {masked % "words: 2 bits: [6, 1]"}
            {masked % "words: 5 exceptions: [3, 200] mostly_allowed: true"}""",
        2: f'segments {{length: 2 outputs: 1 pages: 2}} {greedy} spoiled {{key: 0 value: "NaN"}}',
        3: f"""segments {{position: 31 length: 3 outputs: 3 pages: [1, 2] logged: 2 undoable: 2
                drafts: 3 snapshots {{position: 32 snapshot: 1}}}} {drawn} {greedy} {drawn}
            commands {{kind: KIND_COPY_PAGE from: 0 to: 1}} commands {{kind: KIND_SAVE position: 1}}
            commands {{kind: KIND_RESTORE from: 1 to: 2 position: 29}}""",
        34: "segments {position: 60 length: 34 pages: [0, 1, 2]}",
    }
    # All its rows are guesses that the stage has not made, so it is passed over.
    doomed = "segments {position: 31 length: 3 outputs: 1 pages: [1, 2] logged: 2 undoable: 4}"
    ahead = "segments {position: 1 length: 1 outputs: 1 pages: 0 drafts: 1} guesses_ahead: true"
    for rows, text in (*steps.items(), (3, f"{doomed} {greedy}"), (1, f"{ahead} {greedy}")):
        step = f"number: 1 tokens: {list(range(rows))} {text}"
        yield encode("w", "Step", step)
        yield encode("t", "Step", f"{step} activations: {[0.5] * rows * MICRO.hidden}")
    for layer, rows in enumerate((1, 5)):
        call = f"step: 1 layer: {layer} inputs: {[0.5] * rows * MICRO.hidden}"
        yield encode(
            "e", "ExpertCall", f"{call} experts: {[1, 2] * rows} weights: {[0.5] * 2 * rows}"
        )
    capacity = """capacity {pages: 2 slots: 1 step_tokens: 2 step_outputs: 1 key_type: 1
        value_type: 2 snapshots: 1 draft_tokens: 2 mtp: true}"""
    for first, end, held in ((0, 1, 0), (2, 3, 2), (3, 4, 3), (1, 1, 2)):
        share = (
            f"first_layer: {first} end_layer: {end} experts {{layer: {held} experts: [0, 1, 2]}}"
        )
        yield encode("p", "Prepare", f"share {{{share}}} {capacity}")
    divided = """first_layer: 1 first_block: 1 first_division {of_streams: 3 of_prompts: 8}
        end_layer: 2 end_block: 1 end_division {of_streams: 5}
        experts {layer: 1 experts: [0, 1, 2]} experts {layer: 2 experts: [0, 1, 2]}"""
    yield encode("p", "Prepare", f"share {{{divided}}} {capacity}")
    for layer in (0, 3):
        share = f"""first_layer: {layer} end_layer: {layer + 1}
            experts {{layer: {layer} experts: [0, 1, 2]}}
            portion {{cuts {{key: "heads" value {{first: 1 end: 2}}}}
                cuts {{key: "key_heads" value {{end: 1}}}}
                cuts {{key: "ffn" value {{first: 2 end: 4}}}}
                cuts {{key: "expert" value {{end: 1}}}} tokens {{first: 5 end: 40}}}}"""
        yield encode("p", "Prepare", f"share {{{share}}} {capacity}")
    for logits in ([4, 0.5, -1, 2, 1], [6, 2, 1.5, 273, 2, 274, 1]):
        yield b"l" + struct.pack(f"<{len(logits)}f", *logits)


@dataclass(frozen=True)
class Target:
    seeds: Callable[[], Iterable[bytes]]
    words: list[bytes]
    sources: list[str]  # whose string literals are words too, so that no new key is missed


TARGETS = {
    "gguf": Target(
        gguf_seeds,
        BINARY_WORDS,
        [
            "engine/gguf/header.cc",
            "engine/model/**/*.cc",
            "engine/sampling/sampler.cc",
            "coordinator/text/tokenizer/*tokenizer.cc",
            "coordinator/text/tokenizer/vocabulary.cc",
        ],
    ),
    "safetensors": Target(
        safetensors_seeds, BINARY_WORDS + TEXT_WORDS, ["coordinator/convert/*.cc"]
    ),
    "imatrix": Target(imatrix_seeds, BINARY_WORDS, ["coordinator/convert/importance.cc"]),
    "template": Target(
        template_seeds,
        [*TEXT_WORDS, b"SECRET", b"{{ ", b" }}", b"{% ", b" %}", b"{%-", b"{#", b" | ", b" * 9999"],
        ["coordinator/text/jinja/*.cc"],
    ),
    "tokenizer": Target(
        tokenizer_seeds,
        [*TEXT_WORDS, *(word.encode() for word in ("\n+", "\n1", "\n3", "Ġ", "Ċ", "_token_id "))],
        ["coordinator/text/tokenizer/*tokenizer.cc", "coordinator/text/tokenizer/vocabulary.cc"],
    ),
    "request": Target(
        request_seeds,
        [*TEXT_WORDS, b'":', b',"', b'":{"', b"\\\\d", b"{2,}", b"(?:", b"[^a-z]", b"<function="],
        [
            "coordinator/gateway/**/*_[fr]*.cc",
            "coordinator/grammar/*.cc",
            "coordinator/text/**/m*.cc",
        ],
    ),
    "step": Target(step_seeds, BINARY_WORDS + VARINT_WORDS, []),
}


def dictionary(target: Target) -> str:
    """In libFuzzer's format."""
    words = set(target.words)
    for pattern in target.sources:
        for path in ROOT.glob(pattern):
            words.update(re.findall(rb'(?<!#include )"([^\s"\\]{2,48})"', path.read_bytes()))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in w) + '"\n' for w in sorted(words))


def write(name: str, folder: Path) -> None:
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(TARGETS[name].seeds()):
        (folder / "seeds" / f"{index:03}").write_bytes(seed)
    (folder / "dictionary").write_text(dictionary(TARGETS[name]))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
