import dataclasses

import peft
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from anon_jax.models import costs
from anon_jax.models.architecture import Lora
from anon_jax.tokens.packing import Example, pack
from tests import support


@pytest.mark.parametrize(("rank", "backward"), [(0, False), (0, True), (4, False), (4, True)])
def test_flops_match_pytorchs_counter(llama, rank, backward):
    theirs = support.oracle(llama)
    theirs.set_attn_implementation("eager")
    if rank:
        theirs = peft.get_peft_model(theirs, peft.LoraConfig(r=rank, target_modules="all-linear"))
        theirs.enable_input_require_grads()
    with FlopCounterMode(display=False) as counter:
        total = theirs(torch.arange(20)[None]).logits.sum()
        if backward:
            total.backward()
    spec = dataclasses.replace(support.load(llama).model.spec, lora=Lora(rank))
    assert costs.flops(spec, 20, 20, 20 * 20, backward) == pytest.approx(counter.get_total_flops(), rel=1e-3)


def test_a_row_counts_its_shared_prompt_once_and_its_padding_never(llama):
    spec = support.load(llama).model.spec
    (packed,) = pack([[Example((1, 2, 3), (4, 5)), Example((1, 2, 3), (6, 7))]], 64, rows=2)
    assert costs.row_flops(spec, packed.rows) == costs.flops(spec, 5, 3, 1 + 2 + 3 + 4 + 4)
