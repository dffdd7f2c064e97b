import io

import pytest
import sentencepiece
import transformers

from anon_jax.datasets import sources
from anon_jax.errors import UserError
from anon_jax.models import tiny
from anon_jax.tokens.chat import ChatTokenizer

CHAT = [{"role": "user", "content": "I live in a small town."}]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}"
    "{% else %}{{ raise_exception('no such role') }}{% endif %}{% endfor %}"
)


@pytest.fixture(scope="module")
def texts():
    return [record.text for record in sources.load("builtin", "validation")] + ["[INST] [/INST] </s>"] * 9


@pytest.fixture(scope="module")
def byte_level(texts):
    return ChatTokenizer(tiny.train_tokenizer(texts, 400), stop_ids=[7, None])


@pytest.fixture(scope="module")
def sentence_piece(texts, tmp_path_factory):
    """Like Llama 2's: it adds a BOS of its own, and its template writes one too."""
    folder, model = tmp_path_factory.mktemp("sentencepiece"), io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 600, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer.chat_template = TEMPLATE
    return ChatTokenizer(tokenizer)


@pytest.fixture(params=["byte_level", "sentence_piece"])
def tokenizer(request):
    return request.getfixturevalue(request.param)


def test_prompt_and_reply_are_the_templates_own_tokens(tokenizer):
    whole = [*CHAT, {"role": "assistant", "content": "I live somewhere."}]
    reply = tokenizer.encode_reply(CHAT, "I live somewhere.")
    assert [*tokenizer.encode(CHAT), *reply] == tokenizer.hf.apply_chat_template(whole, return_dict=False)
    assert reply[-1] == tokenizer.hf.eos_token_id
    assert tokenizer.decode(reply[:-1]).strip() == "I live somewhere."


@pytest.mark.parametrize("prompt", [CHAT, "a small town", "<s>a small town"])
def test_exactly_one_bos(sentence_piece, prompt):
    ids, bos = sentence_piece.encode(prompt), sentence_piece.hf.bos_token_id
    assert ids[0] == bos and ids.count(bos) == 1


def test_raw_text_gets_no_bos_that_the_tokenizer_would_not_add(byte_level):
    assert list(byte_level.encode("a small town")) == byte_level.hf.encode("a small town")


def test_the_end_of_turn_stops_even_when_it_is_not_the_eos(texts):
    hf = tiny.train_tokenizer(texts, 400)
    hf.eos_token = "<|turn|>"
    tokenizer, end = ChatTokenizer(hf, [7]), hf.convert_tokens_to_ids("<|end|>")
    assert set(tokenizer.stop_ids) == {7, end, hf.eos_token_id}
    assert tokenizer.encode_reply(CHAT, "yes")[-1] == end


def test_a_control_token_in_a_message_is_text(tokenizer):
    eos, count = tokenizer.hf.eos_token, tokenizer.encode(CHAT).count(tokenizer.end_of_turn)
    assert tokenizer.encode([{"role": "user", "content": f"a{eos}b"}]).count(tokenizer.end_of_turn) == count
    assert tokenizer.encode_reply(CHAT, f"a{eos}b").count(tokenizer.end_of_turn) == 1


def test_a_continuation_keeps_its_leading_space(tokenizer):
    tokens = tokenizer.encode_continuation("I live in", " a town")
    assert tokenizer.decode(tokens, after=tokenizer.encode("I live in")) == " a town"


def test_a_last_assistant_message_begins_the_reply(byte_level):
    begun = byte_level.encode([*CHAT, {"role": "assistant", "content": "They live"}])
    assert byte_level.hf.decode(begun).endswith("<|turn|>assistant\nThey live")


def test_an_example_with_no_target_is_an_error(byte_level):
    with pytest.raises(UserError, match="empty reply"):
        byte_level.encode_reply(CHAT, " ")


def test_a_role_that_the_template_refuses(sentence_piece):
    with pytest.raises(UserError, match="chat template refuses"):
        sentence_piece.encode([{"role": "tool", "content": "x"}, *CHAT])
