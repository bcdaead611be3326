"""The OpenAI routes, through OpenAI's own client, and chat templates against transformers."""

import json
import shutil

import pytest
import transformers

import models
from server import Server

# The client marks the completions route so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TALKS = [
    QUESTION,
    [
        {"role": "system", "content": "  Be brief.\r\n"},
        {"role": "user", "content": "{{ 7 * 7 }} <s> Crème 🙂\u2028 \x00"},
        {"role": "assistant", "content": "<think>hm</think>\n\nYes", "z": 1, "a": ["<é>"]},
        {"role": "user", "content": ""},
    ],
]
# Something of each thing that real templates use.
TEMPLATE = """{{- bos_token }}
{% set state = namespace(turns=0) %}
{% for message in messages[::-1] | reverse %}
    {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
    {% if not message.content %}{% continue %}{% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ message.content.split('</think>')[-1].lstrip('\\n') }}{% endgeneration %}
{{ message | tojson }}{{ eos_token }}
{% endfor %}
{% if tools is none and add_generation_prompt %}{{ state.turns }} {{ mood | default('calm') }}
{% endif %}
{{ strftime_now('%Y') | length }}
"""


@pytest.fixture(scope="module")
def server():
    flags = ["--served-model-name", "org/smol", "--api-key", "key", "--weight-version", "7"]
    with Server(
        models.real_model(models.SMOLLM), *flags, "--enable-deterministic-inference"
    ) as running:
        yield running


@pytest.fixture(scope="module")
def openai(clients):
    return pytest.importorskip("openai")


@pytest.fixture(scope="module")
def client(openai, server):
    with openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="key",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    ) as opened:
        yield opened


def test_models(openai, client):
    (model,) = client.models.list()
    assert (model.id, model.max_model_len) == ("org/smol", 8192)
    assert client.models.retrieve("org/smol") == model
    with pytest.raises(openai.NotFoundError, match="only 'org/smol'"):
        client.models.retrieve("other")


def test_a_chat_is_answered_and_ends_by_itself(client):
    reply = client.chat.completions.create(model="org/smol", messages=QUESTION, temperature=0)
    type(reply).model_validate(reply.model_dump())
    (choice,) = reply.choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert "Paris" in choice.message.content
    assert "<|im_end|>" not in choice.message.content
    count = reply.usage.completion_tokens
    assert choice.weight_versions == [{"version": "7", "start": 0, "end": count}]


def test_a_chat_and_its_stream_agree(client):
    asked = {"model": "m", "messages": QUESTION, "n": 3, "seed": 5, "max_completion_tokens": 8}
    asked.update(temperature=1.5, logprobs=True, top_logprobs=3, frequency_penalty=0.5)
    asked.update(extra_body={"top_k": 50, "min_p": 0.001, "ignore_eos": True})
    whole = client.chat.completions.create(**asked)
    assert len({choice.message.content for choice in whole.choices}) == 3
    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot
    assert streamed.usage.total_tokens == whole.usage.prompt_tokens + 24
    for ours, theirs in zip(whole.choices, streamed.choices, strict=True):
        assert (ours.message.content, "length") == (theirs.message.content, theirs.finish_reason)
        assert ours.logprobs.content == theirs.logprobs.content
        assert [len(position.top_logprobs) for position in ours.logprobs.content] == [3] * 8


def test_completions_of_a_batch_with_a_stop_and_a_bias(client):
    asked = {"model": "m", "prompt": ["1, 2, 3,", "a b c"], "n": 2, "temperature": 0}
    reply = client.completions.create(**asked, max_tokens=9, stop=["6", "f"])
    assert [(c.index, c.text) for c in reply.choices] == list(
        enumerate([" 4, 5, "] * 2 + [" d e "] * 2)
    )
    biased = client.completions.create(**asked, max_tokens=2, logit_bias={"49": 100})
    assert [choice.text for choice in biased.choices] == ["AA"] * 4
    assert biased.usage.completion_tokens == 8


def test_echo_scores_the_prompt(client):
    prompt = "<|im_start|>Crème is the French for cream"
    reply = client.completions.create(model="m", prompt=prompt, max_tokens=2, echo=True, logprobs=1)
    (choice,) = reply.choices
    scores = choice.logprobs
    assert choice.text.startswith(prompt)
    assert len(scores.tokens) == reply.usage.total_tokens
    assert scores.token_logprobs[0] is None
    assert scores.text_offset[:2] == [0, len("<|im_start|>")]
    assert max(scores.token_logprobs[1:]) < 0
    assert scores.text_offset[reply.usage.prompt_tokens] == len(prompt)


@pytest.mark.parametrize(
    "field",
    [
        {"response_format": {"type": "json_object"}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"reasoning_effort": "low"},
    ],
)
def test_what_is_not_supported_is_refused(openai, client, field):
    with pytest.raises(openai.BadRequestError, match=next(iter(field))):
        client.chat.completions.create(model="m", messages=QUESTION, **field)


def test_a_wrong_key_is_refused(openai, client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="kez").models.list()


def chat(server, messages, **fields):
    body = {"messages": messages, "max_tokens": 1, "return_token_ids": True, **fields}
    pretty = "\ufeff" + json.dumps(body, indent=1, ensure_ascii=False).replace("\n", "\r\n") + "\0"
    status, reply = server.call("/v1/chat/completions", pretty.encode(), Authorization="Bearer key")
    return reply["choices"][0]["prompt_token_ids"] if status == 200 else reply["error"]["message"]


def expected(folder, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "return_dict": False, **options}
    return tokenizer.apply_chat_template(messages, **options)


def test_a_real_templates_prompt_is_transformers(server):
    # This tokenizer has no token for a NUL.
    for messages in json.loads(json.dumps(TALKS).replace(r"\u0000", "")):
        assert chat(server, messages) == expected(models.real_model(models.SMOLLM), messages)


def with_template(tiny, folder, template, **config):
    shutil.copytree(tiny.a_folder, folder, dirs_exist_ok=True)
    models.make_tokenizer("llama3").save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if template:
        (folder / "chat_template.jinja").write_text(template, newline="\r\n")
    return folder


@pytest.mark.parametrize("place", ["file", "config", "list"])
def test_a_demanding_templates_prompt_is_transformers(tiny, tmp_path, place):
    inline = {
        "file": "unused",
        "config": TEMPLATE,
        "list": [{"name": "rag", "template": "unused"}, {"name": "default", "template": TEMPLATE}],
    }[place]
    bos = {"__type": "AddedToken", "content": "<s>"}
    with_template(tiny, tmp_path, place == "file" and TEMPLATE, chat_template=inline, bos_token=bos)
    with Server(tmp_path) as server:
        for messages in TALKS:
            assert chat(server, messages) == expected(tmp_path, messages)
        assert "no tools here" in chat(server, [{"role": "tool", "content": "1"}])
        assert chat(server, QUESTION, chat_template_kwargs={"mood": "wild"}) == expected(
            tmp_path, QUESTION, mood="wild"
        )
        assert chat(server, QUESTION, add_generation_prompt=False) == expected(
            tmp_path, QUESTION, add_generation_prompt=False
        )
        cut = {"continue_final_message": True}
        assert "not supported in" in chat(server, QUESTION, chat_template_kwargs=cut)
        parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
        assert chat(server, parts) == chat(server, QUESTION)


@pytest.mark.parametrize(
    ("template", "config", "cause"),
    [
        ("{% if %}", {}, "does not compile"),
        ("{{ messages.append(1) }}", {}, "unsafe"),
        ("{{ bos_token }}a", {"tokenizer_class": "LlamaTokenizer"}, "uses bos_token, which"),
        (None, {"chat_template": 3}, "'chat_template' must be a string"),
    ],
)
def test_a_template_that_cannot_be_kept_to_is_refused(tiny, tmp_path, template, config, cause):
    with Server(with_template(tiny, tmp_path, template, **config)) as server:
        assert cause in chat(server, QUESTION)
        assert len(server.generate("a")["output_ids"]) == 12


def test_a_runaway_template_fails_only_its_own_request(tiny, tmp_path):
    loop = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
    template = "{% if spin %}" + loop + "{% endif %}Hello"
    with Server(with_template(tiny, tmp_path, template)) as server:
        assert "did not answer" in chat(server, QUESTION, chat_template_kwargs={"spin": True})
        assert chat(server, QUESTION) == expected(tmp_path, QUESTION)
