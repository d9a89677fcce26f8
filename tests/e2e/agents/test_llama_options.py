"""Each option and variable of llama-server works, says that it has no effect, or is refused."""

import json
import re
import shlex
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import pytest

from tests.e2e.harness import ROOT

from .clients import Client
from .puppet import ANSWER, puppet_path


@dataclass(frozen=True)
class Option:
    names: list[str]
    negations: list[str]
    values: int
    variable: str

    @property
    def spellings(self):
        return self.names + self.negations

    @property
    def variables(self):
        """Each with a name that it stands for."""
        if not self.variable:
            return {}
        variables = {self.variable: self.names[0]}
        if self.negations:
            variables[self.variable.replace("LLAMA_ARG_", "LLAMA_ARG_NO_")] = self.negations[0]
        return variables


def read_options():
    for line in Path(__file__).with_name("llama_server_options.txt").read_text().splitlines():
        if not line.startswith("#"):
            values, variable, names, *negations = line.split()
            negations = negations[0].split(",") if negations else []
            yield Option(names.split(","), negations, int(values), variable.strip("-"))


OPTIONS = list(read_options())
BY_NAME = {name: option for option in OPTIONS for name in option.spellings}

# What would change an answer or who may ask for one, or asks for a service that Shoal lacks.
MUST_BE_REFUSED = """
    --context-shift | --override-kv a=int:1
    --lora a.gguf | --lora-scaled a.gguf:0.5 | --control-vector a.gguf | --shard a.gguf
    --control-vector-scaled a.gguf:0.5 | --model-url http://models.invalid/a | --docker-repo a
    --mmproj a.gguf | --mmproj-url http://models.invalid/a | --embd-normalize 1
    --embd-gemma-default | --fim-qwen-1.5b-default | --fim-qwen-3b-default | --fim-qwen-7b-default
    --fim-qwen-7b-spec | --fim-qwen-14b-spec | --fim-qwen-30b-default | --gpt-oss-20b-default
    --gpt-oss-120b-default | --vision-gemma-4b-default | --vision-gemma-12b-default
    --samplers temperature;top_k | --sampler-seq tk | --top-n-sigma 1 | --xtc-probability 0.5
    --typical 0.9 | --dry-multiplier 0.8 | --adaptive-target 0 | --dynatemp-range 0.5 | --mirostat 2
    --ignore-eos | --logit-bias 15-1 | --reverse-prompt User: | --json-schema {} | --special
    --json-schema-file a.json | --grammar root | --grammar-file a.gbnf | --spm-infill | --no-jinja
    --skip-chat-parsing | --reasoning-preserve | --no-reasoning-preserve
    --reasoning-budget-message Enough. | --spec-synth-len 2 | --spec-synth-rates 0.5
    --api-prefix /llama | --cors-methods GET | --cors-headers X-Mine | --tools all | --agent
    --mcp-servers-config a.json | --mcp-servers-json {} | --ui-mcp-proxy | --connect
    --models-preset a.ini | --log-prompts-dir prompts
    --list-devices | --cache-list | --completion-bash
"""
# The values at which those do nothing in llama-server, or what Shoal does anyway.
OFF = """
    --top-n-sigma -1 | --xtc-probability 0.0
    --typical 1.0 | --dry-multiplier 0 | --adaptive-target -1 | --dynatemp-range 0 | --mirostat 0
    --samplers penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature
    --sampler-seq edskypmxt | --api-prefix '' | --cors-methods 'GET, POST, DELETE, OPTIONS'
    --cors-headers * | --reasoning-budget-message '' | --grammar '' | --keep -1
    --embd-normalize 2
"""


def cases(text):
    return [shlex.split(case) for case in re.split(r"[|\n]", text) if case.strip()]


def same_sense(name):
    option = BY_NAME[name]
    return option.names if name in option.names else option.negations


REFUSED = {same: values for name, *values in cases(MUST_BE_REFUSED) for same in same_sense(name)}


def parse(shoal, *flags, env=None):
    """The log of a `shoal serve` that reads its flags, and stops before it would listen."""
    result = shoal.run("serve", *flags, "--http-memory", 1, env=env)
    assert result.returncode == 1
    return result.stderr


def was_parsed(log):
    return "--http-memory: it must be" in log


def reason(log, origin, verdict):
    """What follows the verdict on a flag, which may be named by two spellings, or a variable."""
    found = re.search(rf"(?m) {re.escape(origin)}(?:/\S+)?{verdict}: (.{{10,}})$", log)
    assert found, f"{origin}{verdict} is not in:\n{log}"
    return found[1]


def documented(heading):
    page = (ROOT / "docs" / "from-llama-cpp.md").read_text()
    section = page.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return set(re.findall(r"`(-[\w.-]+)", " ".join(re.findall(r"(?m)^\|[^|]*", section))))


@pytest.fixture(scope="module")
def working(module_shoal):
    """The options that `shoal serve --help` lists."""
    entries = re.findall(r"(?m)^  (-\S+(?: -\S+)*)", module_shoal.run("serve", "--help").stdout)
    listed = set(" ".join(entries).replace(",", " ").split())
    return [option for option in OPTIONS if listed & set(option.spellings)]


@pytest.fixture(scope="module")
def idle(working):
    """For each of the other options, the spellings that need not be refused."""
    others = [option for option in OPTIONS if option not in working]
    return [[name for name in option.spellings if name not in REFUSED] for option in others]


@pytest.mark.parametrize("case", cases(MUST_BE_REFUSED), ids=lambda case: case[0])
def test_what_bears_on_safety_or_the_answer_is_refused(shoal, case):
    name, *values = case
    for spelling in same_sense(name):
        assert reason(parse(shoal, spelling, *values), spelling, ": not supported")
    for variable, flag in BY_NAME[name].variables.items():
        if flag in same_sense(name):
            log = parse(shoal, env={variable: values[0] if values else "1"})
            assert reason(log, variable, ": not supported")
    assert set(same_sense(name)) & documented("Refused")


def test_a_refusal_gives_the_reason_of_its_own_option(shoal):
    for flags, word in [("--lora a", "LoRA"), ("--mirostat 1", "Mirostat"), ("-mm a", "images")]:
        assert word in parse(shoal, *flags.split())


def test_a_value_that_means_off_is_accepted(shoal):
    log = parse(shoal, *(word for case in cases(OFF) for word in case))
    assert was_parsed(log), log
    assert all(reason(log, name, " has no effect") for name, _ in cases(OFF))
    env = {"LLAMA_ARG_EMBEDDINGS": "0", "LLAMA_ARG_AGENT": "disabled", "LLAMA_ARG_JINJA": "on"}
    assert was_parsed(parse(shoal, env=env))


def test_every_other_option_says_why_it_has_no_effect(shoal, idle):
    assert len(OPTIONS) == 267
    # A flag that is given twice counts once, so each run takes one spelling of each option.
    for row in zip_longest(*idle):
        names = [name for name in row if name]
        log = parse(
            shoal, *(word for name in names for word in [name, *"11"[: BY_NAME[name].values]])
        )
        assert was_parsed(log), log
        assert all(reason(log, name, " has no effect") for name in names)
    listed = documented("No effect") | documented("Refused")
    assert [names for names in idle if names and not listed & set(names)] == []


def test_so_does_its_variable(shoal, idle):
    rows = [
        [each for each, name in BY_NAME[names[0]].variables.items() if name not in REFUSED]
        for names in idle
        if names
    ]
    for row in zip_longest(*rows):
        env = {variable: "1" for variable in row if variable}
        log = parse(shoal, env=env)
        assert was_parsed(log) and "not a variable" not in log, log
        assert all(reason(log, variable, " has no effect") for variable in env)


def valid_value(option, folder):
    values = {
        "--rope-scaling": "yarn",
        "--cache-type-k": "f16",
        "--cache-type-v": "f16",
        "--override-tensor": "exps=CPU",
        "--spec-type": "none",
        "--pooling": "mean",
        "--reasoning-format": "none",
        "--reasoning-effort": "low",
        "--chat-template": "{{ messages }}",
        "--chat-template-kwargs": "{}",
        "--host": "127.0.0.1",
        "--log-file": str(folder / "log"),
        "--log-verbosity": "3",
    }
    return next((values[name] for name in option.names if name in values), "1")


def test_the_rest_are_shoals_own_in_every_spelling(shoal, working, tmp_path):
    for name in ("-h", "--help", "--usage"):
        assert "Usage: shoal serve" in shoal.run("serve", name).stdout
    assert shoal.run("serve", "--version").stdout == shoal.run("--version").stdout
    words = []
    for option in working:
        if not {"--help", "--version"} & set(option.names):
            value = [valid_value(option, tmp_path)] * option.values
            words += [word for name in option.spellings for word in [name, *value]]
    log = parse(shoal, *words, "--log-level", "info")
    assert was_parsed(log) and "has no effect" not in log, log


def test_each_of_their_variables_stands_for_its_own_flag(shoal, working, tmp_path):
    for option in working:
        value = valid_value(option, tmp_path)
        for variable, name in option.variables.items():
            if not variable.startswith("LLAMA_"):
                continue
            said = f"read from the environment: {variable}"
            log = parse(shoal, env={variable: value})
            assert said in log and "has no effect" not in log, log
            assert said not in parse(shoal, name, *[value] * option.values, env={variable: value})


def test_a_llama_swap_command_line_serves(shoal):
    flags = "--log-timestamps --slots --keep -1 --prio 0 --numa distribute -v -c 256 --top-k -1"
    flags += " --control-vector-layer-range 1 2 --alias one,two --seed 4294967295"
    server = shoal.serve("-m", puppet_path("xml"), *flags.split())
    assert Client(server, "chat", stream=False).ask("Hi").content == ANSWER
    props = server.get("/props").json
    assert props["model_alias"] == "one"
    assert props["default_generation_settings"]["params"]["top_k"] == 0
    assert server.get("/health").status == 200
    server.wait_for_log(r" debug .*/health")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--control-vector-layer-range 1 --jinja", "needs two values"),
        ("--mirostat off", "--mirostat: expected a number"),
        ("--host 127.0.0.1,::1", "listens on one address"),
        ("--host /run/llama.sock", "only on TCP"),
        ("--cors-origins localhost", "any port of localhost"),
        ('--api-key "a,b"', "quotation mark"),
        ("--log-file /", "--log-file: "),
    ],
)
def test_a_value_that_cannot_be_honoured(shoal, flags, cause):
    log = parse(shoal, *flags.split())
    assert cause in log and not was_parsed(log)


def test_the_last_word_on_a_switch_counts(shoal, tmp_path):
    assert was_parsed(parse(shoal, "--context-shift", "--no-context-shift"))
    assert not was_parsed(parse(shoal, "--no-context-shift", "--context-shift"))
    assert was_parsed(parse(shoal, "--jinja", env={"LLAMA_ARG_JINJA": "0"}))
    assert not was_parsed(parse(shoal, env={"LLAMA_ARG_JINJA": "1", "LLAMA_ARG_NO_JINJA": "1"}))
    config = tmp_path / "shoal.toml"
    config.write_text("no-context-shift = true\nno_mmap = true\nmlock = true\nmirostat = 0")
    assert was_parsed(parse(shoal, "--config", config))
    config.write_text("\nlora = 'a.gguf'")
    assert "line 2: lora: not supported" in parse(shoal, "--config", config)


@pytest.mark.parametrize(
    ("flags", "env", "shown"),
    [
        ("", {}, True),
        ("--log-disable", {}, False),
        ("-lv 1", {}, False),
        ("-lv 2", {}, True),
        ("-v --log-level error", {}, False),
        ("--log-level error -v", {}, True),
        ("-v", {"SHOAL_LOG_LEVEL": "error"}, True),
        ("", {"SHOAL_LOG_LEVEL": "error", "LLAMA_ARG_LOG_VERBOSITY": "5"}, False),
    ],
)
def test_whether_a_warning_is_shown(shoal, flags, env, shown):
    assert ("has no effect" in parse(shoal, "--mlock", *flags.split(), env=env)) == shown


def test_a_log_file_ends_with_the_error_that_ends_the_process(shoal, tmp_path):
    shoal.run("serve", "--port", 0, "-m", "absent.gguf", "--log-file", tmp_path / "log")
    assert "absent.gguf" in (tmp_path / "log").read_text().splitlines()[-1]


def test_options_that_llama_server_adds_up(shoal, tmp_path):
    flags = ["--chat-template", "{{ a }}{{ b }}{{ messages[0].content }}", "-n", 0]
    for name in "ab":
        (tmp_path / name).write_text(name)
        flags += ["--api-key-file", tmp_path / name]
        flags += ["--chat-template-kwargs", json.dumps({name: name.upper()})]
    server = shoal.serve("-m", puppet_path("xml"), "-c", 512, *flags)
    body = {"messages": [{"role": "user", "content": "?"}]}
    for key in {"X-Api-Key": "a"}, {"X-Api-Key": "b"}:
        assert server.post("/apply-template", body, key).json["prompt"] == "AB?"
        assert server.post("/chat/completions", body, key).json["usage"]["completion_tokens"] == 0


def test_a_log_file_gets_the_same_lines(shoal, tmp_path):
    file = tmp_path / "shoal.log"
    file.write_text('{"message": "earlier"}\n')
    log = parse(shoal, "--mlock", "--log-file", file, "--log-jsonl")
    assert file.read_text() == '{"message": "earlier"}\n' + log
    assert "--mlock has no effect" in json.loads(log.splitlines()[0])["message"]


@pytest.mark.parametrize(
    ("flags", "env", "reused"),
    [
        ("--cache-prompt", {"LLAMA_ARG_NO_CACHE_PROMPT": "1"}, True),
        ("", {"LLAMA_ARG_CACHE_PROMPT": "false"}, False),
    ],
)
def test_cache_prompt(shoal, flags, env, reused):
    server = shoal.serve("-m", puppet_path("xml"), "-c", 512, *flags.split(), env=env)
    body = {"prompt": [65] * 200, "max_tokens": 1}
    replies = [server.post("/v1/completions", body).json for _ in range(2)]
    assert (replies[1]["timings"]["cache_n"] > 0) == reused
