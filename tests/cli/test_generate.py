import json

import pytest
import torch
import transformers

from tests import support


def test_completions_match_transformers(command, llama, tmp_path):
    chat = [{"role": "user", "content": "a small town"}]
    rows = [{"id": 7, "prompt": "the sea"}, {"messages": chat}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, out, _ = command(
        "generate", f"--model={llama}", f"--input={tmp_path}/in.jsonl", "--max_new_tokens=6"
    )
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(llama), support.oracle(llama)
    prompts = [
        tokenizer.encode("the sea"),
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False),
    ]
    for row, ids in zip(rows, prompts, strict=True):
        new = theirs.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0, len(ids) :]
        row["completion"] = tokenizer.decode(new, skip_special_tokens=True)
    assert (status, [json.loads(line) for line in out.split("\n")[:-1]]) == (0, rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "secret"}, "either 'prompt' or 'messages'"),
        ({"prompt": ["secret"]}, "must be a string"),
        ({"messages": ["secret"]}, "list of objects"),
        ({"prompt": ""}, "empty"),
        ({"prompt": "secret " * 600}, "context of 512"),
    ],
)
def test_a_bad_row_is_named_and_not_quoted(refusal, llama, tmp_path, row, message):
    (tmp_path / "in.jsonl").write_text('{"prompt": "fine"}\n' + json.dumps(row))
    line = refusal("generate", f"--model={llama}", f"--input={tmp_path}/in.jsonl")
    assert "line 2" in line and message in line and "secret" not in line
