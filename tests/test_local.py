"""The embedded model's mechanics, on a tiny random Llama and on SmolLM2-135M."""

import asyncio
import hashlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
import pytest

from journeyman.errors import ContextOverflow, ModelError, UnknownModel, UsageError
from journeyman.messages import Assistant, Call, Media, ToolResult, User
from journeyman.model import ModelCall, Settings
from journeyman.models.local import Abandoned, Local, gguf_path, prefixes
from journeyman.toolkit import ToolSpec

QWEN, SMOL = "Qwen/Qwen3-4B-GGUF", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}" + TURNS
TAGGED_CALLS = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
COLOUR = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}
COLOURS = [{"colour": "red"}, {"colour": "blue"}]
PAINT = ToolSpec("paint", "Paint the wall.", COLOUR)


def tiny_llama(folder, template=TURNS, **changes):
    """Random weights, and one token for each byte."""
    folder.mkdir(parents=True)
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<|im_start|>", "<|im_end|>", *map(chr, [*visible, *range(256, 324)]), "ÿÿ"]
    config = {
        "model_type": "llama",
        "vocab_size": len(tokens),
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = {
        "added_tokens": [{"id": n, "content": tokens[n], "special": True} for n in (0, 1)],
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": ["ÿ ÿ"]},
    }
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    shapes = {"embed_tokens": (len(tokens), 32), "norm": (32,)}
    shapes |= {f"layers.0.{n}_layernorm": (32,) for n in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{n}_proj": (32, 32) for n in "qkvo"}
    shapes |= {f"layers.0.mlp.{n}_proj": (32, 32) for n in ("gate", "up", "down")}
    random, index, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        values = random.normal(size=shape).astype("<f4")
        if name == "embed_tokens":  # only ASCII can win, so that each token is whole text
            values[:2] = values[96:] = 0
        place = [len(data), len(data := data + values.tobytes())]
        index[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": place}
    head = json.dumps(index).encode()
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    return folder


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOURNEYMAN_HOME", str(folder))
        return gguf_path(tiny_llama(folder / "tiny"))


@pytest.fixture
def model(weights):
    return Local(weights, threads=1)


async def ask(model, *messages, tools=(), output=None, listener=None, system="", **settings):
    history = [User(one) if isinstance(one, str) else one for one in messages]
    chosen = Settings(**{"max_tokens": 4, **settings})
    return await model.complete(ModelCall(model, history, system, tools, output, chosen, listener))


class Heard:
    def __init__(self):
        self.deltas, self.calls, self.started = [], [], asyncio.Event()

    def call(self, call):
        self.calls.append(call)

    def text(self, delta):
        self.deltas.append(delta)
        self.started.set()

    def discard(self, reason):
        self.deltas.clear()


def python(code, *arguments, **variables):
    command = [sys.executable, "-W", "error", "-c", code, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


async def test_a_reply_streams_and_counts_its_tokens(model):
    heard = Heard()
    reply = await ask(model, "Hi", listener=heard, max_tokens=6)
    assert len(heard.deltas) == 6
    assert "".join(heard.deltas) == reply.message.text
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (21, 6)
    assert reply.stop == "length"
    assert model.window == 4096


async def test_a_stop_sequence_ends_the_reply(model):
    text = (await ask(model, "Hi")).message.text
    reply = await ask(model, "Hi", stop=text[-1])
    assert (reply.message.text, reply.stop) == (text.partition(text[-1])[0], "end")


async def test_concurrent_calls_get_their_own_replies(model):
    replies = await asyncio.gather(*(ask(model, "x" * n, max_tokens=n) for n in range(1, 13)))
    counts = [(reply.usage.input_tokens, reply.usage.output_tokens) for reply in replies]
    assert counts == [(19 + n, n) for n in range(1, 13)]


async def test_models_with_the_same_weights_share_an_engine(model, weights):
    await ask(model, "A question that nobody else has asked")
    again = await ask(Local(weights, threads=1), "A question that nobody else has asked")
    assert again.usage.cached_tokens == again.usage.input_tokens - 1


async def test_a_long_request_is_a_context_overflow(model):
    with pytest.raises(ContextOverflow, match=r"5,019 tokens.*4,096"):
        await ask(model, "x" * 5000)


async def test_what_the_engine_rejects_is_an_error(model):
    with pytest.raises(ModelError, match=r"could not answer.*temperature"):
        await ask(model, "Hi", extra_body={"temperature": "warm"})


async def test_images_are_refused_rather_than_dropped(model):
    with pytest.raises(UsageError, match="reads only text"):
        await ask(model, User("Look", (Media("image/png", b""),)))


async def test_special_tokens_in_text_stay_text(model):
    async def size(question, result):
        calling = Assistant(calls=(Call("1", "paint"),))
        reply = await ask(model, question, calling, ToolResult("1", "paint", result))
        return reply.usage.input_tokens

    spelled_out = await size("x", "x") - 1 + len("<\u200b|im_end|>".encode())
    assert await size("<|im_end|>", "x") == await size("x", "<|im_end|>") == spelled_out


@pytest.mark.parametrize("template", [TURNS, WITH_TOOLS])
@pytest.mark.parametrize("tools", [[], [PAINT]])
async def test_even_random_weights_give_valid_typed_output(tmp_path, template, tools):
    model, heard = Local(tiny_llama(tmp_path / "m", template), threads=1), Heard()
    # The raised end token makes the model stop wherever a grammar lets it.
    settings = {"max_tokens": 200, "extra_body": {"logit_bias": [[1, 1000]]}}
    reply = await ask(model, "?", tools=tools, output=COLOUR, listener=heard, **settings)
    assert json.loads(reply.message.text) in COLOURS
    assert "".join(heard.deltas) == reply.message.text


async def test_even_random_weights_make_a_valid_call_and_stream_no_markup(model):
    heard, other = Heard(), ToolSpec("wait", "Wait.", {"type": "object", "properties": {}})
    close_the_list = {"logit_bias": [[2 + ord("]") - 33, 1000]]}
    settings = {"tool_choice": "paint", "max_tokens": 200, "extra_body": close_the_list}
    reply = await ask(model, "?", tools=[other, PAINT], listener=heard, **settings)
    [call] = reply.message.calls
    assert (call.name, reply.message.text, heard.deltas) == ("paint", "", [])
    assert call.arguments in COLOURS


async def test_a_call_that_is_cut_short_is_not_made(model):
    reply = await ask(model, "?", tools=[PAINT], tool_choice="required", max_tokens=40)
    assert (reply.stop, reply.message.calls) == ("length", ())


@pytest.mark.parametrize("template", [TURNS, "{# no tools #}" + TURNS, WITH_TOOLS])
async def test_tools_reach_the_model_whatever_its_template(tmp_path, template):
    model = Local(tiny_llama(tmp_path / "m", template), threads=1)
    short = await ask(model, "?", tools=[PAINT])
    long = await ask(model, "?", tools=[ToolSpec("paint", PAINT.description + "x" * 500, COLOUR)])
    assert long.usage.input_tokens - short.usage.input_tokens == 500
    assert (short.usage.input_tokens < 400) == (template == WITH_TOOLS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_model_serves_no_other_process_and_exits_in_silence(weights):
    code = """
import asyncio, sys
from journeyman.models.local import Local
asyncio.run(Local(sys.argv[1]).load())
print("loaded", flush=True)
sys.stdin.read()
"""
    with python(code, weights) as child:
        assert child.stdout.readline() == "loaded\n"
        held = {os.readlink(fd) for fd in Path(f"/proc/{child.pid}/fd").iterdir()}

        def owned(table, column):
            file = Path("/proc/net", table)
            rows = map(str.split, file.read_text().splitlines()[1:] if file.exists() else [])
            return [row for row in rows if f"socket:[{row[column]}]" in held]

        ports, named = owned("tcp", 9) + owned("tcp6", 9), [row[7:] for row in owned("unix", 6)]
        [[address]] = filter(None, named)
        assert ports == []
        assert Path(address).parent.stat().st_mode & 0o777 == 0o700
        for route in ("/v1/chat/completions", "/completion", "/slots/0?action=save"):
            with closing(http.client.HTTPConnection("localhost")) as client:
                client.sock = socket.socket(socket.AF_UNIX)
                client.sock.connect(address)
                client.request("POST", route, "{}")
                assert client.getresponse().status == 401
        assert (child.communicate(), child.returncode) == (("", ""), 0)
        assert not Path(address).parent.exists()


RULES = "Be brief. " * 30
START = len(f"<system\n{RULES}>\n<user\n")  # in tokens, of which each marker is one


@pytest.fixture
def kept():
    return Path(os.environ["JOURNEYMAN_HOME"], "prefixes")


@pytest.fixture
def restarted(weights):
    """Each window has an engine of its own, which knows as little as a new process would."""
    return lambda source=weights: Local(source, threads=1, window=next(WINDOWS))


WINDOWS = iter(range(4000, 0, -1))


def saved_text(file):
    """The tokens in a saved state, as far as they are visible ASCII."""
    count = int.from_bytes(file.read_bytes()[8:12], "little")
    tokens = np.fromfile(file, "<i4", count, offset=12)
    return "".join(chr(token + 31) for token in tokens if 2 <= token < 96)


def test_a_second_process_gets_the_instructions_from_disk_and_replies_alike(weights, kept):
    code = """
import asyncio, sys
from journeyman import ModelCall, Settings
from journeyman.messages import User
from journeyman.models.local import Local
model = Local(sys.argv[1], threads=1)
call = ModelCall(model, [User("My PIN")], sys.argv[2], settings=Settings(max_tokens=20))
reply = asyncio.run(model.complete(call))
print(reply.usage.cached_tokens, reply.message.text)
"""
    first, second = (python(code, weights, RULES).communicate()[0].split(" ", 1) for _ in range(2))
    assert (int(first[0]), int(second[0])) == (0, START)
    assert first[1] == second[1]
    [file] = kept.iterdir()
    assert (file.stat().st_mode & 0o777, kept.stat().st_mode & 0o777) == (0o600, 0o700)
    assert saved_text(file).endswith("Bebrief.user")


async def test_the_guides_rules_and_examples_are_kept_but_nothing_of_a_conversation(
    restarted, kept
):
    calling = Assistant(calls=(Call("1", "paint", {"colour": "red"}),))
    await ask(model := restarted(), "SECRET", tools=[PAINT])
    await ask(model, "SECRET", calling, ToolResult("1", "paint", "SECRET"), tool_choice="none")
    picking, answering = sorted(map(saved_text, kept.iterdir()), key=lambda t: 'paint"' not in t)
    assert "Paintthewall." in picking
    assert answering.count("assistant") > 1
    assert "SECRET" not in picking + answering


async def test_a_restore_keeps_the_conversation_that_was_in_memory(restarted):
    await ask(restarted(), "Hi", system=RULES)
    model = restarted()
    await ask(model, "A long question. " * 20)
    assert (await ask(model, "Hi", system=RULES)).usage.cached_tokens == START
    again = await ask(model, "A long question. " * 20)
    assert again.usage.cached_tokens == again.usage.input_tokens - 1


@pytest.mark.parametrize(
    "damage", [lambda d: b"", lambda d: d[:-9], lambda d: d[:-900] + bytes(900)]
)
async def test_a_damaged_prefix_is_read_and_kept_anew(restarted, kept, damage):
    first = await ask(restarted(), "Hi", system=RULES)
    [file] = kept.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert await ask(restarted(), "Hi", system=RULES) == first
    assert (await ask(restarted(), "Hi", system=RULES)).usage.cached_tokens == START


async def test_other_weights_in_the_same_place_do_not_get_the_prefix(restarted, weights, tmp_path):
    file = Path(shutil.copy(weights, tmp_path))
    await ask(restarted(file), "Hi", system=RULES)
    os.utime(file, (1, 1))
    assert (await ask(restarted(file), "Hi", system=RULES)).usage.cached_tokens == 0


async def test_the_prefix_that_was_used_longest_ago_makes_room(restarted, kept, monkeypatch):
    await ask(model := restarted(), "Hi", system=f"A{RULES}")
    [oldest] = kept.iterdir()
    os.utime(oldest, (1, 1))
    monkeypatch.setattr(prefixes, "MAX_PREFIX_BYTES", oldest.stat().st_size * 2)
    for letter in "BC":
        await ask(model, "Hi", system=f"{letter}{RULES}")
    assert sorted(saved_text(file)[:7] for file in kept.iterdir()) == ["systemB", "systemC"]


async def test_a_home_that_takes_no_prefix_costs_no_reply(restarted, kept):
    kept.touch()
    assert (await ask(restarted(), "Hi", system=RULES)).usage.output_tokens == 4


def test_constructing_imports_nothing_heavy_and_a_missing_extra_is_one_line(weights):
    code = """
import asyncio, sys
from journeyman.models.local import Local
model = Local(sys.argv[1])
print({"xllamacpp", "numpy", "gguf", "huggingface_hub", "tqdm"} & set(sys.modules))
sys.modules["xllamacpp"] = None
try:
    asyncio.run(model.load())
except ValueError as error:
    print(error)
"""
    imported, message = python(code, weights).communicate()[0].splitlines()
    assert imported == "set()"
    assert message.endswith("pip install 'journeyman[local]'")


def test_a_folder_is_converted_once_even_by_two_processes(tmp_path):
    folder = tiny_llama(tmp_path / "m")
    code = "import sys, journeyman.models.local as m; print(m.gguf_path(sys.argv[1]))"
    children = [python(code, folder, JOURNEYMAN_HOME=str(tmp_path)) for _ in range(2)]
    (first, said), (second, said_too) = (child.communicate() for child in children)
    assert first == second
    assert Path(first.strip()).parent == tmp_path / "models"
    assert sorted(["Converting" in said, "Converting" in said_too]) == [False, True]


def test_an_abandoned_conversion_leaves_nothing_behind(tmp_path, monkeypatch):
    class Later(threading.Event):
        def is_set(self):
            return any(tmp_path.glob("models/*.partial"))

    monkeypatch.setenv("JOURNEYMAN_HOME", str(tmp_path))
    folder = tiny_llama(tmp_path / "m")
    with pytest.raises(Abandoned):
        gguf_path(folder, stop=Later())
    assert {file.suffix for file in tmp_path.glob("models/*")} <= {".lock"}
    assert gguf_path(folder).read_bytes()[:4] == b"GGUF"


async def test_a_stretched_context_and_a_named_quantisation_are_converted(tmp_path):
    rope = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 512}
    rope |= {"low_freq_factor": 1, "high_freq_factor": 4}
    source = f"{tiny_llama(tmp_path / 'm', rope_scaling=rope)}:q4_0"
    tensors = {one.name: one for one in gguf.GGUFReader(gguf_path(source)).tensors}
    assert tensors["blk.0.ffn_up.weight"].tensor_type.name == "Q4_0"
    assert list(tensors["rope_freqs.weight"].data[[0, -1]]) == [1, 8]
    assert (await ask(Local(source, threads=1), "Hi")).usage.output_tokens == 4


def test_other_architectures_and_cut_weights_are_named(tmp_path):
    with pytest.raises(ModelError, match="its architecture is gpt2, not llama"):
        gguf_path(tiny_llama(tmp_path / "other", model_type="gpt2"))
    os.truncate(tiny_llama(tmp_path / "cut") / "model.safetensors", 9000)
    with pytest.raises(ModelError, match=r"model\.safetensors is cut short"):
        gguf_path(tmp_path / "cut")
    with pytest.raises(ModelError, match=r"lacks 'lm_head\.weight'"):
        gguf_path(tiny_llama(tmp_path / "headless", tie_word_embeddings=False))


@pytest.mark.parametrize("kept", [0, 100, -1000])
async def test_a_damaged_file_is_one_message(tmp_path, weights, kept, capfd):
    (file := tmp_path / "cut.gguf").write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cut\.gguf.*damaged"):
        await Local(file).load()
    assert capfd.readouterr() == ("", "")


async def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UnknownModel, match=r"no file or folder .*absent\.gguf"):
        await Local(tmp_path / "absent.gguf").load()


@pytest.fixture
def hub(tmp_path):
    """Serves the folders under `root` as repositories, and refuses all others."""
    root, requests = tmp_path / "hub", []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            path = self.path.partition("?")[0].removeprefix("/api/models")
            found, body = root / path[1:].replace("/resolve/main", ""), b""
            if found.is_dir():
                files = [{"rfilename": file.name} for file in found.iterdir()]
                body = json.dumps({"id": path[1:], "siblings": files}).encode()
            elif found.is_file():
                body = found.read_bytes()
            self.send_response(200 if body else 403)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    def fetch(*source):
        code = """
import sys
from journeyman.errors import JourneymanError
from journeyman.models.local import gguf_path
try:
    print(gguf_path(*sys.argv[1:]).name, end="")
except JourneymanError as error:
    print(error, end="")
"""
        requests.clear()
        return python(
            code,
            *source,
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HOME=str(tmp_path / "hf"),
            HF_HUB_CACHE=str(tmp_path / "hf" / "hub"),
            HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
            NO_PROXY="127.0.0.1",
            JOURNEYMAN_HOME=str(tmp_path / "home"),
        ).communicate()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.root, server.requests, server.fetch = root, requests, fetch
        yield server
        server.shutdown()


def test_the_default_is_qwen_in_four_bits_and_is_downloaded_once(hub, weights):
    (hub.root / QWEN).mkdir(parents=True)
    for kind in ("Q4_K_M", "Q5_0", "Q8_0"):
        shutil.copy(weights, hub.root / QWEN / f"Qwen3-4B-{kind}.gguf")
    name, said = hub.fetch()
    assert name == "Qwen3-4B-Q4_K_M.gguf"
    assert "100%" in said
    assert all(QWEN in path and "agent/" not in agent for path, agent in hub.requests)
    assert (hub.fetch(), hub.requests) == ((name, ""), [])
    assert hub.fetch(f"{QWEN}:q8_0")[0] == "Qwen3-4B-Q8_0.gguf"
    assert "Choose from: Qwen3-4B-Q4_K_M.gguf, " in hub.fetch(f"{QWEN}:Q2_K")[0]


def test_a_refused_default_falls_back_in_one_line_and_is_not_asked_for_again(hub):
    tiny_llama(hub.root / SMOL)
    line = f"Using {SMOL}, because the hub did not give out {QWEN}.\n"
    name, said = hub.fetch()
    assert name == "HuggingFaceTB--SmolLM2-1.7B-Instruct-Q8_0.gguf"
    assert said.startswith(line)
    assert (hub.fetch(), hub.requests) == ((name, line), [])


def test_a_converted_file_is_named_for_its_quantisation_and_needs_no_hub_again(hub, tmp_path):
    tiny_llama(hub.root / "some/model")
    assert hub.fetch("some/model:q4_0")[0] == "some--model-Q4_0.gguf"
    assert hub.fetch("some/model")[0] == "some--model-Q8_0.gguf"
    shutil.rmtree(tmp_path / "hf")
    assert (hub.fetch("some/model"), hub.requests) == (("some--model-Q8_0.gguf", ""), [])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "Q8_0") for name in ("Qwen3-1.7B", "smollm2-360m-instruct", "Llama-3.2-1B")),
        *((name, "Q4_K_M") for name in ("Llama-3.2-3B", "Qwen2.5-7B-1M", "Mixtral-8x7B", "model")),
    ],
)
def test_eight_bits_are_preferred_where_a_files_name_says_that_it_is_small(tmp_path, name, kind):
    for one in ("Q4_K_M", "Q8_0"):
        (tmp_path / f"{name}-{one}.gguf").touch()
    assert gguf_path(tmp_path).name == f"{name}-{kind}.gguf"


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub):
    tiny_llama(hub.root / "some/model", model_type="gpt2")
    assert hub.fetch("some/model")[0].startswith("Cannot convert some/model: its architecture")
    assert not any("safetensors" in path for path, _ in hub.requests)


def test_an_unknown_repository_and_a_hub_that_is_down_are_told_apart(hub):
    assert "has no model no/such, or refuses it" in hub.fetch("no/such")[0]
    hub.shutdown()
    hub.server_close()
    message, said = hub.fetch()
    assert message.startswith(f"Cannot download {QWEN}")
    assert said == ""


@pytest.mark.heavy
async def test_converted_weights_still_know_things():
    model = Local("HuggingFaceTB/SmolLM2-135M-Instruct")
    reply = await ask(model, "What is the capital of France?", max_tokens=12)
    assert reply.message.text.startswith("The capital of France is Paris")


async def test_a_template_with_tools_gives_native_calls_and_has_thinking_off(tmp_path):
    folder = tiny_llama(tmp_path / "m", TAGGED_CALLS)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    markup = '<tool_call>\n{"name": "paint", "arguments": {"colour": "red"}}\n</tool_call>'
    tokenizer["added_tokens"].append({"id": 258, "content": markup, "special": False})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model = Local(folder, threads=1)
    bias = [[1, 3000], [258, 2000]]  # the end where the grammar allows it, and else the call
    settings = {"tool_choice": "paint", "max_tokens": 400, "extra_body": {"logit_bias": bias}}
    reply = await ask(model, "?", tools=[PAINT], listener=(heard := Heard()), **settings)
    assert [call.name for call in reply.message.calls] == ["paint"]
    assert reply.message.calls[0].arguments in COLOURS
    assert (heard.deltas, heard.calls) == ([], list(reply.message.calls))
    plain, thinking = await ask(model, "?"), await ask(model, "?", reasoning="high")
    assert plain.usage.input_tokens - thinking.usage.input_tokens == len("<think>\n\n</think>\n\n")


async def test_a_sentencepiece_vocabulary_is_converted(tmp_path):
    folder = tiny_llama(tmp_path / "m", vocab_size=259)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    pieces = ["▁", "H", "i", "Hi"]
    tokens = ["<|im_start|>", "<|im_end|>", *(f"<0x{n:02X}>" for n in range(253)), *pieces]
    vocab = {token: n for n, token in enumerate(tokens)}
    tokenizer["model"] |= {"byte_fallback": True, "vocab": vocab, "merges": [["H", "i"]]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model = Local(folder, threads=1)
    merged, apart = await ask(model, "Hi"), await ask(model, "iH")
    assert apart.usage.input_tokens - merged.usage.input_tokens == 1


@pytest.mark.heavy
async def test_cancelling_ends_generation():
    model, heard = Local("HuggingFaceTB/SmolLM2-135M-Instruct"), Heard()
    endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
    task = asyncio.create_task(ask(model, "Count.", listener=heard, **endless))
    await heard.started.wait()
    task.cancel()
    # The engine takes one request at a time, and 8,000 tokens would take it minutes.
    assert (await asyncio.wait_for(ask(model, "Hi"), 30)).usage.output_tokens == 4


@pytest.mark.heavy
def test_ctrl_c_during_generation_exits_cleanly():
    code = """
import asyncio
from journeyman import Agent, Settings
async def main():
    settings = Settings(max_tokens=8000, extra_body={"ignore_eos": True})
    agent = Agent("local:HuggingFaceTB/SmolLM2-135M-Instruct", settings=settings)
    async for event in agent.stream("Count."):
        print(type(event).__name__, flush=True)
try:
    asyncio.run(main())
except KeyboardInterrupt:
    pass
"""
    gguf_path("HuggingFaceTB/SmolLM2-135M-Instruct")
    with python(code) as child:
        assert "TextDelta\n" in child.stdout
        child.send_signal(signal.SIGINT)
        assert (child.communicate(timeout=30)[1], child.returncode) == ("", 0)
