"""An adapter loads as it does in PEFT, or is refused."""

import json
import shutil

import peft
import pytest
import transformers

from anon_jax.errors import UserError
from anon_jax.experiment.export.exporting import Export
from anon_jax.models import hf_import
from tests import support


def save_adapter(llama, folder, **options):
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], **options)
    peft.get_peft_model(support.oracle(llama), config).save_pretrained(folder)
    return folder


@pytest.fixture
def adapter(llama, tmp_path):
    return save_adapter(llama, tmp_path / "adapter")


def edit(folder, changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "init", ["pissa", "pissa_niter_2", "olora", "gaussian", "orthogonal", "mica", "nora"]
)
def test_an_initialization_is_refused_if_it_changes_the_base(llama, tmp_path, init):
    base = support.oracle(llama)
    before = base.model.layers[0].self_attn.q_proj.weight.clone()
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=init)
    peft.get_peft_model(base, config).save_pretrained(tmp_path)
    if base.model.layers[0].self_attn.q_proj.base_layer.weight.equal(before):
        assert hf_import.examine(str(tmp_path)).lora.rank == 2
    else:
        with pytest.raises(UserError, match=f"init_lora_weights={init}"):
            hf_import.examine(str(tmp_path))


@pytest.mark.parametrize(
    "changes",
    [
        {"init_lora_weights": "invented"},
        {"use_dora": True},
        {"alpha_pattern": {"q_proj": 4}},
        {"layer_replication": [[0, 1], [0, 1]]},
        {"revision": "v1"},
        {"invented_layer": 0},
        {"r": None},
        {"lora_alpha": "8"},
    ],
)
def test_an_option_that_may_change_the_result_is_refused_by_name(adapter, changes):
    edit(adapter, changes)
    with pytest.raises(UserError, match=rf"\b{next(iter(changes))}\b"):
        hf_import.examine(str(adapter))


def test_options_without_effect_are_accepted(adapter):
    edit(adapter, {"lora_dropout": 0.1, "revision": "main", "invented": None, "use_invented": False})
    assert hf_import.examine(str(adapter)).lora.targets == ("q_proj",)


@pytest.mark.parametrize("options", [{"layers_to_transform": [0]}, {"modules_to_save": ["lm_head"]}])
def test_options_that_add_or_remove_tensors_are_refused(llama, tmp_path, options):
    with pytest.raises(UserError, match="tensor"):
        hf_import.examine(str(save_adapter(llama, tmp_path, **options)))


def test_an_adapter_beside_a_model_is_not_ignored(llama, adapter):
    shutil.copytree(llama, adapter, dirs_exist_ok=True)
    with pytest.raises(UserError, match="two folders"):
        hf_import.examine(str(adapter))


@pytest.mark.parametrize("whole_tokenizer", [False, True])
def test_an_adapters_own_chat_template_is_used_and_exported(llama, adapter, tmp_path, whole_tokenizer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    tokenizer.chat_template = "by the sea " + tokenizer.chat_template
    if whole_tokenizer:
        tokenizer.save_pretrained(adapter)
    else:
        (adapter / "chat_template.jinja").write_text(tokenizer.chat_template)
    (adapter / "generation_config.json").write_text('{"eos_token_id": 77}')
    base = support.load(llama)
    ours = support.load(adapter, load_base=lambda name: base).tokenizer
    turns = [{"role": "user", "content": "the town"}]
    expected = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    assert list(ours.encode(turns)) == expected != list(base.tokenizer.encode(turns))
    assert set(ours.stop_ids) == {77, *base.tokenizer.stop_ids}
    Export().write(str(adapter), str(tmp_path / "merged"))
    assert (tmp_path / "merged/chat_template.jinja").read_text() == tokenizer.chat_template


def test_a_tokenizer_takes_the_bases_template_but_cannot_outgrow_its_embeddings(llama, adapter):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    template, tokenizer.chat_template = tokenizer.chat_template, None
    tokenizer.save_pretrained(adapter)
    assert hf_import.examine(str(adapter)).tokenizer().hf.chat_template == template
    tokenizer.add_tokens([f"<new{i}>" for i in range(support.VOCAB)])
    tokenizer.save_pretrained(adapter)
    with pytest.raises(UserError, match="no embeddings"):
        hf_import.examine(str(adapter)).tokenizer()
