"""Qwen3.5 and GLM-4.5 with their MTP heads, in numpy, for F32 files with unfused tensors.

    python -m tests.models.oracle.mtp FILE SEEN TOKEN...

The model sees the first SEEN tokens. Prints the head's logits at each later one, a line each.
"""

import sys

import numpy as np
from gguf import GGUFReader

SIGMOID = 2  # as expert_gating_func says it


def logistic(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * logistic(x)


def softmax(x):
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


class Model:
    """Activations have a row for each position."""

    def __init__(self, path):
        file = GGUFReader(path)
        prefix = file.fields["general.architecture"].contents() + "."
        self.keys = {
            name.removeprefix(prefix): field.contents()
            for name, field in file.fields.items()
            if name.startswith(prefix)
        }
        self.tensors = {t.name.removesuffix(".weight"): t.data.astype(float) for t in file.tensors}
        self.epsilon = self.keys["attention.layer_norm_rms_epsilon"]
        self.layers = self.keys["block_count"] - self.keys["nextn_predict_layers"]
        head, embedding = self.block(self.layers), self.tensors["token_embd"]
        self.head_embedding = head.get("nextn.embed_tokens", embedding)
        self.head_output = head.get("nextn.shared_head_head", self.tensors.get("output", embedding))

    def block(self, index):
        prefix = f"blk.{index}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def norm(self, x, weights):
        return weights * x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon)

    def rotate(self, heads):
        pairs = self.keys["rope.dimension_count"] // 2
        frequencies = self.keys["rope.freq_base"] ** (-np.arange(pairs) / pairs)
        turns = np.exp(1j * np.outer(np.arange(len(heads)), frequencies))[:, None]
        turned = (heads[..., :pairs] + 1j * heads[..., pairs : 2 * pairs]) * turns
        return np.concatenate([turned.real, turned.imag, heads[..., 2 * pairs :]], -1)

    def attention(self, w, u):
        n, size = len(u), self.keys["attention.key_length"]
        q, k, v = (
            (u @ w[name].T + w.get(name + ".bias", 0)).reshape(n, -1, size)
            for name in ("attn_q", "attn_k", "attn_v")
        )
        gates = 1
        if q.shape[1] > self.keys["attention.head_count"]:  # each head is followed by its gate
            q, gates = q[:, ::2], logistic(q[:, 1::2])
        q = self.rotate(self.norm(q, w["attn_q_norm"]))
        k = self.rotate(self.norm(k, w["attn_k_norm"]))
        k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
        scores = np.einsum("thd,ihd->hti", q, k) / size**0.5
        odds = softmax(np.where(np.tri(n, dtype=bool), scores, -np.inf))
        mixed = np.einsum("hti,ihd->thd", odds, v) * gates
        return mixed.reshape(n, -1) @ w["attn_output"].T

    def delta_net(self, w, u):
        n, size, key_heads = len(u), self.keys["ssm.state_size"], self.keys["ssm.group_count"]
        taps = w["ssm_conv1d"].T
        padded = np.pad(u @ w["attn_qkv"].T, ((len(taps) - 1, 0), (0, 0)))
        y = silu(sum(tap * padded[j : j + n] for j, tap in enumerate(taps))).reshape(n, -1, size)
        q, k, v = np.split(y, [key_heads, 2 * key_heads], 1)
        owners = np.arange(v.shape[1]) % key_heads
        q, k = (
            (x / np.sqrt((x * x).sum(-1, keepdims=True) + self.epsilon))[:, owners] for x in (q, k)
        )
        beta = logistic(u @ w["ssm_beta"].T)
        decay = np.exp(w["ssm_a"] * np.logaddexp(0, u @ w["ssm_alpha"].T + w["ssm_dt.bias"]))
        state, read = np.zeros((v.shape[1], size, size)), np.zeros_like(v)
        for t in range(n):
            state *= decay[t, :, None, None]
            correction = beta[t, :, None] * (v[t] - np.einsum("hvk,hk->hv", state, k[t]))
            state += correction[:, :, None] * k[t, :, None, :]
            read[t] = np.einsum("hvk,hk->hv", state, q[t]) / size**0.5
        gated = self.norm(read, w["ssm_norm"]).reshape(n, -1) * silu(u @ w["attn_gate"].T)
        return gated @ w["ssm_out"].T

    def route(self, w, u):
        """The weight of each expert. A bias sways which are chosen, and not their weights."""
        score = logistic if self.keys.get("expert_gating_func") == SIGMOID else softmax
        odds = score(u @ w["ffn_gate_inp"].T)
        ranks = odds + w.get("exp_probs_b.bias", 0)
        odds *= ranks >= np.sort(ranks)[:, [-self.keys["expert_used_count"]]]
        return odds / odds.sum(1, keepdims=True) * self.keys.get("expert_weights_scale", 1)

    def feed_forward(self, w, u):
        def swiglu(suffix):
            gate, up, down = (
                w[f"ffn_{x}{suffix}"].swapaxes(-1, -2) for x in ("gate", "up", "down")
            )
            return (silu(u @ gate) * (u @ up)) @ down

        if "ffn_gate_inp" not in w:
            return swiglu("")
        shared = swiglu("_shexp")
        if "ffn_gate_inp_shexp" in w:
            shared *= logistic(u @ w["ffn_gate_inp_shexp"].ravel())[:, None]
        return np.einsum("te,etd->td", self.route(w, u), swiglu("_exps")) + shared

    def layer(self, w, x):
        mixer = self.delta_net if "ssm_a" in w else self.attention
        x = x + mixer(w, self.norm(x, w["attn_norm"]))
        return x + self.feed_forward(w, self.norm(x, w["post_attention_norm"]))

    def states(self, tokens):
        x = self.tensors["token_embd"][tokens]
        for index in range(self.layers):
            x = self.layer(self.block(index), x)
        return self.norm(x, self.tensors["output_norm"])

    def head_states(self, tokens, states_before):
        w = self.block(self.layers)
        embeddings = self.norm(self.head_embedding[tokens], w["nextn.enorm"])
        x = np.hstack([embeddings, self.norm(states_before, w["nextn.hnorm"])])
        return self.norm(self.layer(w, x @ w["nextn.eh_proj"].T), w["nextn.shared_head_norm"])

    def head_logits(self, tokens, seen):
        """The model sees the first `seen` tokens. After those, the head reads its own states."""
        before = np.pad(self.states(tokens[:seen]), ((1, 0), (0, 0)))
        while len(before) < len(tokens):
            before = np.vstack([before, self.head_states(tokens[: len(before)], before)[-1]])
        return self.head_states(tokens, before) @ self.head_output.T


def main():
    seen, *tokens = map(int, sys.argv[2:])
    for logits in Model(sys.argv[1]).head_logits(tokens, seen)[seen:]:
        print(*logits)


if __name__ == "__main__":
    main()
