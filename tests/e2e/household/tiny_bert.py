"""A BERT with made-up weights: its checkpoint, and its equations in NumPy."""

import json
import math
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH, HEADS, HIDDEN, LAYERS, POSITIONS = 64, 4, 96, 3, 96
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
PIECES = [*SPECIALS, *string.ascii_lowercase, *(f"##{each}" for each in string.ascii_lowercase)]
FIRST, LAST = PIECES.index("[CLS]"), PIECES.index("[SEP]")


def tokens_of(text):
    """For words of lower-case letters, each of which is a piece."""
    pieces = [("##" if at else "") + word[at] for word in text.split() for at in range(len(word))]
    return [PIECES.index(piece) for piece in pieces]


class TinyBert:
    """`purpose` is "mean", "cls" or "rank"."""

    def __init__(self, purpose="mean"):
        self.purpose = purpose
        random = np.random.default_rng(7)
        shapes = {
            "embeddings.word_embeddings": (len(PIECES), WIDTH),
            "embeddings.position_embeddings": (POSITIONS, WIDTH),
            "embeddings.token_type_embeddings": (2, WIDTH),
            "embeddings.LayerNorm": (WIDTH,),
            "pooler.dense": (WIDTH, WIDTH),
            **({"classifier": (1, WIDTH)} if purpose == "rank" else {}),
        }
        square = ("self.query", "self.key", "self.value", "output.dense")
        for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
            shapes |= {f"{layer}.attention.{name}": (WIDTH, WIDTH) for name in square}
            shapes[f"{layer}.attention.output.LayerNorm"] = (WIDTH,)
            shapes[f"{layer}.intermediate.dense"] = (HIDDEN, WIDTH)
            shapes[f"{layer}.output.dense"] = (WIDTH, HIDDEN)
            shapes[f"{layer}.output.LayerNorm"] = (WIDTH,)
        self.tensors = {}
        for name, shape in shapes.items():
            mean = name.endswith("LayerNorm")
            self.tensors[f"{name}.weight"] = random.normal(mean, shape[-1] ** -0.5, shape)
            if not name.endswith("_embeddings"):
                self.tensors[f"{name}.bias"] = random.normal(0, 0.1, shape[0])

    def write_checkpoint(self, folder, **changes):
        ranks = self.purpose == "rank"
        config = {
            "architectures": ["BertForSequenceClassification" if ranks else "BertModel"],
            "model_type": "bert",
            "hidden_act": "gelu",
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_attention_heads": HEADS,
            "num_hidden_layers": LAYERS,
            "max_position_embeddings": POSITIONS,
            "vocab_size": len(PIECES),
            "id2label": {"0": "LABEL_0"},
        }
        around = [{"SpecialToken": {"id": name}} for name in ("[CLS]", "[SEP]")]
        tokenizer = {
            "added_tokens": [
                {"id": index, "content": text, "special": True}
                for index, text in enumerate(SPECIALS)
            ],
            "normalizer": {"type": "BertNormalizer", "lowercase": True},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [around[0], {"Sequence": {"id": "A"}}, around[1]],
            },
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "vocab": {piece: index for index, piece in enumerate(PIECES)},
            },
        }
        files = {"config.json": config | changes, "tokenizer.json": tokenizer}
        if self.purpose == "cls":
            files["modules.json"] = [{"type": "sentence_transformers.models.Pooling"}]
            files["1_Pooling/config.json"] = {"pooling_mode_cls_token": True}
        (folder / "1_Pooling").mkdir(parents=True)
        for name, value in files.items():
            (folder / name).write_text(json.dumps(value))
        single = {name: values.astype(np.float32) for name, values in self.tensors.items()}
        save_file(single, folder / "model.safetensors")
        return folder

    def convert(self, shoal, name):
        path = shoal.folder / f"{name}.gguf"
        folder = self.write_checkpoint(shoal.folder / name)
        result = shoal.run("convert", folder, "--outtype", "f32", "-o", path)
        assert result.returncode == 0, result.stderr
        return path

    def embedding(self, text):
        states = self._states([FIRST, *tokens_of(text), LAST])
        row = states[0] if self.purpose == "cls" else states.mean(axis=0)
        return row / np.linalg.norm(row)

    def score(self, query, document):
        first = self._states([FIRST, *tokens_of(query), LAST], [*tokens_of(document), LAST])[0]
        return self._linear("classifier", np.tanh(self._linear("pooler.dense", first)))[0]

    def _linear(self, name, rows):
        return rows @ self.tensors[f"{name}.weight"].T + self.tensors[f"{name}.bias"]

    def _norm(self, name, rows):
        plain = (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)
        return plain * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def _attend(self, name, rows):
        queries, keys, values = (
            self._linear(f"{name}.{part}", rows).reshape(len(rows), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        weights = np.exp(queries @ keys.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
        return (
            (weights / weights.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(rows.shape)
        )

    def _states(self, first, second=()):
        tokens = [*first, *second]
        picks = {
            "word": tokens,
            "position": list(range(len(tokens))),
            "token_type": [0] * len(first) + [1] * len(second),
        }
        rows = sum(self.tensors[f"embeddings.{k}_embeddings.weight"][v] for k, v in picks.items())
        rows = self._norm("embeddings.LayerNorm", rows)
        for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
            mixed = self._attend(f"{layer}.attention.self", rows)
            rows = rows + self._linear(f"{layer}.attention.output.dense", mixed)
            rows = self._norm(f"{layer}.attention.output.LayerNorm", rows)
            hidden = self._linear(f"{layer}.intermediate.dense", rows)
            hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
            rows = rows + self._linear(f"{layer}.output.dense", hidden)
            rows = self._norm(f"{layer}.output.LayerNorm", rows)
        return rows
