"""Requests to every API, with what a model might answer."""

import json
from collections.abc import Iterator

SCHEMAS = [
    {"type": "object", "properties": {"c": {"type": "string"}, "n": {"type": "integer"}}, "required": ["c"]},
    {"type": "array", "prefixItems": [{"const": [1]}, {"enum": ["a", None]}], "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
    {"type": ["number", "null"], "minimum": -1.5, "exclusiveMaximum": 20},
    {"type": "integer", "exclusiveMinimum": 7, "maximum": 1000},
    {"type": "string", "pattern": "^(a|[b-d]+)\\d{1,2}[^x]?$", "minLength": 2, "maxLength": 5},
    {"anyOf": [{"type": "string", "format": "date"}, {"allOf": [{"type": "integer"}, {"minimum": 1}]}]},
    {"oneOf": [{"type": "null"}, {"type": "object", "additionalProperties": {"type": "number"}}]},
    {"$defs": {"n": {"type": "object", "properties": {"next": {"$ref": "#/$defs/n"}}, "additionalProperties": False}}, "$ref": "#/$defs/n"},
]  # fmt: skip
ARGUMENTS = SCHEMAS[0]
FORMAT = {"type": "json_schema", "schema": ARGUMENTS}
RAIN = {"name": "rain", "description": "Rain?"}
HELLO = [{"role": "user", "content": "Hi é"}]
TEXT = [{"type": "text", "text": "Hi"}]
SAMPLING = {"temperature": 0.5, "top_k": 3, "seed": 1, "logit_bias": {"5": -2}, "stop": ["zz"]}

CHAT = {
    "messages": [
        {"role": "developer", "content": TEXT},
        *HELLO,
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [
            {"id": "1", "type": "function", "function": {"name": "rain", "arguments": '{"c": "x"}'}}]},
        {"role": "tool", "content": "No", "tool_call_id": "1"},
        {"role": "system", "content": "Late"},
    ],
    "tools": [{"type": "function", "function": RAIN | {"parameters": ARGUMENTS}}],
}  # fmt: skip
MESSAGES = {
    "system": TEXT,
    "messages": [
        *HELLO,
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm"},
            {"type": "tool_use", "id": "1", "name": "rain", "input": {"c": "x"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}]},
    ],
    "tools": [RAIN | {"input_schema": ARGUMENTS}],
}  # fmt: skip
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        *HELLO,
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "1", "name": "rain", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "No"},
    ],
    "tools": [
        RAIN | {"type": "function", "parameters": ARGUMENTS},
        {"type": "namespace", "name": "s", "tools": [{"type": "custom", "name": "patch"}]},
    ],
}

BODIES = {
    "chat": [
        CHAT,
        CHAT | {"tool_choice": "required", "parallel_tool_calls": False},
        CHAT | {"tool_choice": {"type": "function", "function": {"name": "rain"}}},
        {"messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 2, **SAMPLING},
        {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": True}, "thinking_budget": 2},
        {"messages": HELLO, "response_format": {"type": "json_object"}, "max_tokens": 9},
    ],
    "messages": [
        MESSAGES | {"thinking": {"type": "enabled", "budget_tokens": 9}, "max_tokens": 5},
        MESSAGES | {"tool_choice": {"type": "tool", "name": "rain"}},
        {"messages": [*HELLO, {"role": "assistant", "content": "So"}], "stop_sequences": ["ai"]},
    ],
    "responses": [
        RESPONSES | {"reasoning": {"effort": "low"}},
        RESPONSES | {"tool_choice": {"type": "custom", "namespace": "s", "name": "patch"}},
        {"input": "Hi", "text": {"format": FORMAT}},
    ],
    "completions": [
        {"prompt": [1, 2], "echo": True, **SAMPLING},
        {"prompt": ["a", [1, 2]], "n": 2},
        {"prompt": ["a"], "suffix": "b", "logprobs": 1, "stream_options": {"include_usage": True}},
        *({"prompt": "a", "response_format": FORMAT | {"schema": each}} for each in SCHEMAS),
    ],
    "completion": [{"prompt": "a", "n_probs": 1, "logit_bias": [[1, False]]}],
    "infill": [{"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]}],
    "ollama-chat": [
        {"messages": HELLO, "tools": CHAT["tools"], "think": "low", "keep_alive": "1h30m"},
        {"messages": HELLO, "format": "json", "options": SAMPLING | {"num_predict": 9}},
    ],
    "ollama-generate": [{"prompt": "a", "system": "b", "logprobs": True}, {"keep_alive": 0}],
    "count_tokens": [MESSAGES],
    "tokenize": [{"content": "<think>é", "with_pieces": True, "add_special": True}],
    "detokenize": [{"tokens": [1, 200, 260]}],
    "apply-template": [CHAT],
}  # fmt: skip

REPLIES = [
    "<think>Hm</think>\nSo é<tool_call>\n<function=rain>\n<parameter=c>\nx\n</parameter>\n"
    "<parameter=n>\n7\n</parameter>\n</function>\n</tool_call>",
    '<tool_call>\n{"name": "s__patch", "arguments": {"input": "a\\n\\u00e9"}}\n</tool_call>',
    "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary "
    'to=functions.rain <|constrain|>json<|message|>{"c": "é"}<|call|>',
]


def request_seeds() -> Iterator[bytes]:
    for route, bodies in BODIES.items():
        for index, body in enumerate(bodies):
            for stream in (False, True):
                text = json.dumps(body | {"stream": stream}, separators=(",", ":"))
                yield f"{route}\n{text}\0{REPLIES[(index + stream) % len(REPLIES)]}".encode()
