import numpy as np
import peft

from tests import support


def test_adapter_and_merged_exports_agree(command, smoke, tmp_path):
    assert command("export", f"--model={smoke}", f"--output={tmp_path}/merged")[0] == 0
    assert command("export", f"--model={smoke}", f"--output={tmp_path}/adapter", "--adapter")[0] == 0
    models = (
        support.oracle(tmp_path / "merged"),
        peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"),
    )
    np.testing.assert_allclose(*(support.oracle_logits(m, (5, 80, 300)) for m in models), atol=1e-4)
    for folder in tmp_path.iterdir():
        assert {"anonymizer.json", "README.md", "tokenizer.json"} <= {path.name for path in folder.iterdir()}


def test_a_folder_in_use_is_left_alone(refusal, llama, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    assert "not empty" in refusal("export", f"--model={llama}", f"--output={tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_failed_export_leaves_nothing(refusal, llama, tmp_path):
    assert "no LoRA adapter" in refusal("export", f"--model={llama}", f"--output={tmp_path}/out", "--adapter")
    assert not list(tmp_path.iterdir())
