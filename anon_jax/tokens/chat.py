"""The one path from prompts and replies to token ids, for sampling, scoring and training alike."""

import datetime
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2

from anon_jax.errors import UserError, require

Message = Mapping[str, str]
# Raw text, or chat messages. A last message from the assistant is the start of the reply.
Prompt = str | Sequence[Message]
Tokens = tuple[int, ...]

# Two Unicode noncharacters. Text is tokenized separately on either side of them.
_CUT = "\ufdd0\ufdd1"
_TODAY = datetime.date(2025, 7, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(".*?"|'.*?')\s*\)""")
_THINK = "/think"  # Anywhere in a system message, this makes SmolLM3's template think after all.


def template_options(tokenizer: Any) -> dict[str, Any]:
    """Thinking is off, and a template that states today's date states a fixed one, so that prompts repeat."""
    template = _CLOCK.sub(lambda call: _TODAY.strftime(call[1]), tokenizer.get_chat_template())
    return {"chat_template": template, "enable_thinking": False}


class ChatTokenizer:
    """A Hugging Face tokenizer with its chat template and stop ids.

    A message that spells a control token, such as `<|im_end|>`, is tokenized as ordinary text, so that
    nothing a user writes can end a turn.
    """

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int] = ()):
        self.hf = tokenizer
        template = str(tokenizer.chat_template)  # It may use tokens that are not special, such as <think>.
        added = [token for token in tokenizer.added_tokens_decoder.values() if token.content.strip()]
        control = {t.content for t in added if t.special or (t.content[0] in "<[" and t.content in template)}
        self._control = re.compile("|".join(map(re.escape, sorted(control, key=len, reverse=True))) or "(?!)")
        self._has_think_switch = f'"{_THINK}"' in template
        self._takes_system = self._shows_a_system_message()
        self._gap, self.end_of_turn = self._frame_of_reply()
        self.stop_ids = tuple(sorted({*stop_ids, self.end_of_turn, tokenizer.eos_token_id} - {None}))
        self._after_start = functools.lru_cache(2**14)(self._continuation_of_reply)

    def encode(self, prompt: Prompt) -> Tokens:
        return self._encode(prompt, "")

    def encode_continuation(self, prompt: Prompt, text: str) -> Tokens:
        """The tokens of `text` as they stand after `prompt`, which may differ from its tokens alone."""
        if prompt and not isinstance(prompt, str) and prompt[-1]["role"] == "assistant":
            return self._after_start(prompt[-1]["content"], text)
        return self._continuation(prompt, text)

    def _continuation_of_reply(self, begun: str, text: str) -> Tokens:
        """Earlier turns have no say in these tokens, so a list of options is tokenized once for all texts."""
        return self._continuation(
            [{"role": "user", "content": "?"}, {"role": "assistant", "content": begun}], text
        )

    def _continuation(self, prompt: Prompt, text: str) -> Tokens:
        text = self._as_text(text)
        before, whole = self._encode(prompt, ""), self._encode(prompt, text)
        return whole[len(before) :] if whole[: len(before)] == before else self._ids(text)

    def encode_reply(self, prompt: Prompt, reply: str) -> Tokens:
        """A training target: the reply and the token that ends its turn."""
        require(reply.strip(), "an example has an empty reply, so there is nothing to learn from it")
        return (*self.encode_continuation(prompt, reply), self.end_of_turn)

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `tokens` add to `after`. SentencePiece would drop a leading space without it."""
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        before = self.hf.decode(list(after[-8:]), **options)
        return self.hf.decode([*after[-8:], *tokens], **options).removeprefix(before)

    def _encode(self, prompt: Prompt, suffix: str) -> Tokens:
        if isinstance(prompt, str):
            ids = self._ids(prompt + suffix)
            added = self.hf.encode("")[:1]
            needs_bos = added == [self.hf.bos_token_id] and list(ids[:1]) != added
            return (*added, *ids) if needs_bos else ids
        messages = [{**message, "content": self._as_text(message["content"])} for message in prompt]
        if self._has_think_switch and messages[0]["role"] == "system":
            messages[0]["content"] = messages[0]["content"].replace(_THINK, _THINK[0] + _CUT + _THINK[1:])
        if not self._takes_system and [m["role"] for m in messages[:2]] == ["system", "user"]:
            messages[1]["content"] = f"{messages[0]['content']}\n\n{messages[1]['content']}"
            del messages[0]
        begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        reply = begun + suffix
        return self._ids(self._render(messages, add_generation_prompt=True) + (reply and self._gap + reply))

    def _as_text(self, text: str) -> str:
        return self._control.sub(lambda match: match[0][0] + _CUT + match[0][1:], text)

    def _ids(self, text: str) -> Tokens:
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair; UTF-8 cannot.
        parts = (self.hf.encode(part, add_special_tokens=False, verbose=False) for part in text.split(_CUT))
        return tuple(token for part in parts for token in part)

    def _render(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
        require(self.hf.chat_template, "the model has no chat template; use an instruction-tuned model")
        try:
            return self.hf.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **template_options(self.hf),
            )
        except (jinja2.TemplateError, ValueError):
            raise UserError("the model's chat template refuses this order of roles") from None

    def _shows_a_system_message(self) -> bool:
        """Where the template refuses or drops one, it opens the user's turn instead."""
        turns = [{"role": "system", "content": _CUT}, {"role": "user", "content": "?"}]
        try:
            return _CUT in self._render(turns, add_generation_prompt=True)
        except UserError:
            return False

    def _frame_of_reply(self) -> tuple[str, int]:
        """What the template puts around a reply: any white space before it, and the token that ends it.

        Stock templates mark no reply span, so this renders a turn and looks.
        """
        if self.hf.chat_template:
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _CUT}]
            before, _, after = self._render(turns, add_generation_prompt=False).rpartition(_CUT)
            gap = before.removeprefix(self._render(turns[:1], add_generation_prompt=True))
            if closing := self._control.search(after):
                return gap if gap.isspace() else "", self.hf.convert_tokens_to_ids(closing[0])
        require(self.hf.eos_token_id is not None, "the tokenizer has no end token")
        return "", self.hf.eos_token_id
