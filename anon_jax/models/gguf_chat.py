"""The prompts that we give a model, as a Jinja template for llama.cpp and as a Go template for Ollama.

Both are built from what the model's own template writes around each turn. All text in them stands in
string literals, so an instruction can hold any template syntax.
"""

import dataclasses
from collections.abc import Sequence

import jinja2

from anon_jax.errors import UserError, require
from anon_jax.tokens.chat import ChatTokenizer, Message, template_options

_SLOT = "\ufdd2"  # A Unicode noncharacter, which stands for a message's content.
_PROBE_ROLES = ("system", "user", "assistant", "user")
_IRREGULAR = "cannot write GGUF: the model's chat template is not a row of system, user and assistant turns"
# llama.cpp's Jinja has no escapes by number.
_JINJA_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


@dataclasses.dataclass(frozen=True)
class ChatFormat:
    opening: str  # Before a chat that brings no system message.
    frames: dict[str, tuple[str, str]]  # What stands before and after each role's content.
    generation_prompt: str

    def jinja(self) -> str:
        turns = "".join(
            f"{{% if message.role == '{role}' %}}"
            f"{_jinja_text(before)}{{{{ message.content }}}}{_jinja_text(after)}{{% endif %}}"
            for role, (before, after) in self.frames.items()
        )
        return (
            f"{{% if messages[0].role != 'system' %}}{_jinja_text(self.opening)}{{% endif %}}"
            f"{{% for message in messages %}}{turns}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{_jinja_text(self.generation_prompt)}{{% endif %}}"
        )

    def go(self) -> str:
        """One line, which never holds the three quotes that end a Modelfile's value."""
        turns = "".join(
            f'{{{{ if eq .Role "{role}" }}}}'
            f"{_go_text(before)}{{{{ .Content }}}}{_go_text(after)}{{{{ end }}}}"
            for role, (before, after) in self.frames.items()
        )
        return (
            f"{{{{ if not .System }}}}{_go_text(self.opening)}{{{{ end }}}}"
            f"{{{{ range .Messages }}}}{turns}{{{{ end }}}}{_go_text(self.generation_prompt)}"
        )


def chat_format(tokenizer: ChatTokenizer, instruction: Sequence[Message] = ()) -> ChatFormat:
    """`instruction` is a system message and any example turns. A chat's own system message wins."""
    try:
        found = _read_format(tokenizer, instruction)
    except (jinja2.TemplateError, ValueError):
        raise UserError(_IRREGULAR) from None
    turns = [{"role": role, "content": "Some text."} for role in _PROBE_ROLES]
    require(_tokens(found, tokenizer, turns) == tokenizer.encode(turns), _IRREGULAR)
    is_plain = not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in found.opening)
    require(
        is_plain and _tokens(found, tokenizer, turns[1:]) == tokenizer.encode([*instruction, *turns[1:]]),
        "cannot write GGUF: the instruction or an example spells a control token or character,"
        " which llama.cpp would not read as text",
    )
    return found


def _read_format(tokenizer: ChatTokenizer, instruction: Sequence[Message]) -> ChatFormat:
    hf = tokenizer.hf
    added = hf.decode(hf.encode(""), clean_up_tokenization_spaces=False)  # llama.cpp adds this by itself.

    def around(*roles: str, first: Sequence[Message] = (), prompting: bool = False) -> list[str]:
        turns = [*first, *({"role": role, "content": _SLOT} for role in roles)]
        text = hf.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=prompting, **template_options(hf)
        )
        return text.removeprefix(added).rsplit(_SLOT, len(roles))

    before_system, system_to_user, after_user = around("system", "user")
    *_, after_assistant = around("system", "user", "assistant")
    _, _, user_to_assistant, assistant_to_user, ending = around(*_PROBE_ROLES, prompting=True)
    before_user = assistant_to_user.removeprefix(after_assistant)
    frames = {
        "system": (before_system, system_to_user.removesuffix(before_user)),
        "user": (before_user, after_user),
        "assistant": (user_to_assistant.removeprefix(after_user), after_assistant),
    }
    opening, _ = around("user", first=instruction)
    return ChatFormat(opening.removesuffix(before_user), frames, ending.removeprefix(after_user))


def _tokens(found: ChatFormat, tokenizer: ChatTokenizer, turns: Sequence[Message]) -> tuple[int, ...]:
    text = jinja2.Template(found.jinja()).render(messages=turns, add_generation_prompt=True)
    return tuple(tokenizer.hf.encode(text))


def _jinja_text(text: str) -> str:
    return '{{ "' + text.translate(_JINJA_ESCAPES) + '" }}'


def _go_text(text: str) -> str:
    """Ollama drops what is not printable from a Modelfile, so that is escaped too."""
    short = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}
    escaped = (short.get(c) or (c if c.isprintable() else f"\\U{ord(c):08x}") for c in text)
    return '{{ "' + "".join(escaped) + '" }}'
