"""transformers, TRL and Opacus. Each function takes the settings that `compare.py` searches over."""

import copy
import itertools
import queue
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers

from benchmarks import stepping, work
from benchmarks.work import Result, Round, Text, Work

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def compile_seconds() -> float:
    return 0.0


def device_peak() -> int:
    return torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0


class Prompts:
    """The opening that they all share, such as an instruction, is computed once."""

    def __init__(self, model: Any, tokenizer: Any, prompts: list[str]):
        self._ids = tokenizer(prompts, add_special_tokens=False)["input_ids"]
        self._pad, self._device, self._cache = tokenizer.pad_token_id, model.device, None
        columns = zip(*(ids[:-1] for ids in self._ids), strict=False) if len(prompts) > 1 else ()
        self.shared = len(list(itertools.takewhile(lambda column: len(set(column)) == 1, columns)))
        if self.shared:
            with torch.inference_mode():
                opening = torch.tensor([self._ids[0][: self.shared]], device=self._device)
                self._cache = model(opening, use_cache=True, logits_to_keep=1).past_key_values

    @torch.inference_mode()
    def batch(self, chosen: list[int]) -> dict[str, Any]:
        """Padding stands between the opening and the rest."""
        rows, n = [self._ids[i] for i in chosen], self.shared
        padded = [ids[:n] + [-1] * (max(map(len, rows)) - len(ids)) + ids[n:] for ids in rows]
        tokens = torch.tensor(padded, device=self._device)
        if (cache := copy.deepcopy(self._cache)) is not None:
            cache.batch_repeat_interleave(len(rows))
        real = tokens >= 0
        return {"input_ids": tokens.where(real, self._pad), "attention_mask": real.long(), "cache": cache}


def rewrite(job: Work, batch: int = 1, **options: Any) -> Round:
    """Batches hold texts of like length, and each row stops at its own limit."""
    model, tokenizer = _load(job)

    def run(texts: list[Text]) -> Result:
        order, replies = sorted(range(len(texts)), key=lambda i: -texts[i].limit), {}
        prompts = Prompts(model, tokenizer, [_rendered(job, tokenizer, text.prompt) for text in texts])
        for start in range(0, len(order), batch):
            inputs = prompts.batch(chosen := order[start : start + batch])
            ends = (
                torch.tensor([texts[i].limit for i in chosen], device=job.device)
                + inputs["input_ids"].shape[1]
            )
            stop = transformers.StoppingCriteriaList([lambda ids, *_, ends=ends, **__: ids.shape[1] >= ends])
            with torch.inference_mode():
                out = model.generate(
                    **inputs,
                    max_new_tokens=texts[chosen[0]].limit,
                    stopping_criteria=stop,
                    do_sample=False,
                    use_cache=True,
                    **options,
                )
            for i, ids in zip(chosen, out[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
                end = ids.index(tokenizer.eos_token_id) + 1 if tokenizer.eos_token_id in ids else len(ids)
                replies[i] = ids[: min(end, texts[i].limit)]
        decoded = (tokenizer.decode(replies[i], skip_special_tokens=True) for i in range(len(texts)))
        return Result(sum(map(len, replies.values())), tuple(decoded))

    return run


def score(job: Work, batch: int) -> Round:
    """Each prompt is computed once, and its options then share its cache."""
    model, tokenizer = _load(job)

    @torch.inference_mode()
    def best(texts: list[Text], inputs: dict[str, Any], shared: int) -> tuple[int, list[str]]:
        counts = [len(text.options) for text in texts]
        owner = torch.repeat_interleave(torch.tensor(counts, device=job.device))
        endings = [option for text in texts for option in text.options]
        found = tokenizer(
            endings, add_special_tokens=False, padding=True, padding_side="right", return_tensors="pt"
        ).to(job.device)
        options, real, seen = found["input_ids"], found["attention_mask"], inputs["attention_mask"]
        tokens, positions = inputs["input_ids"][:, shared:], seen.cumsum(1)[:, shared:].clamp(min=1) - 1
        first = model(tokens, seen, positions, inputs["cache"], use_cache=True, logits_to_keep=1)
        logits, cache = first.logits[owner], first.past_key_values
        if options.shape[1] > 1:
            cache.reorder_cache(owner)
            mask = torch.cat([seen[owner], real[:, :-1]], 1)
            rest = model(options[:, :-1], mask, mask.cumsum(1)[:, seen.shape[1] :] - 1, cache)
            logits = torch.cat([logits, rest.logits], 1)
        totals = (logits.float().log_softmax(-1).gather(2, options[..., None])[..., 0] * real).sum(1)
        chosen = [t.options[found.argmax()] for t, found in zip(texts, totals.split(counts), strict=True)]
        return int(seen.sum() + real.sum()), chosen

    def run(texts: list[Text]) -> Result:
        begun = [_rendered(job, tokenizer, t.prompt[:-1]) + t.prompt[-1]["content"] for t in texts]
        order, prompts = (
            sorted(range(len(texts)), key=lambda i: len(begun[i])),
            Prompts(model, tokenizer, begun),
        )
        batches = (order[at : at + batch] for at in range(0, len(order), batch))
        parts = [best([texts[i] for i in part], prompts.batch(part), prompts.shared) for part in batches]
        chosen = dict(zip(order, (option for _, found in parts for option in found), strict=True))
        return Result(sum(tokens for tokens, _ in parts), tuple(chosen[i] for i in range(len(texts))))

    return run


def sft(job: Work, batch: int = 1, **options: Any) -> Round:
    import trl

    model, tokenizer = _load(job)

    def build(folder: str) -> Any:
        config = trl.SFTConfig(**_training(job, folder, batch, work.SFT_BATCH), **options)
        return trl.SFTTrainer(model, config, train_dataset=_dataset(job), **_common(tokenizer))

    def microbatches(trainer: Any, texts: list[Text]) -> tuple[list[Any], Callable[[], int]]:
        rows = []
        for text in sorted(texts, key=lambda text: text.limit):
            prompt = tokenizer.encode(_rendered(job, tokenizer, text.prompt), add_special_tokens=False)
            reply = [*tokenizer.encode(text.rewrite, add_special_tokens=False), tokenizer.eos_token_id]
            rows.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
        batches = [trainer.data_collator(rows[i : i + batch]) for i in range(0, len(rows), batch)]
        return batches, lambda: sum(len(row["input_ids"]) for row in rows)

    return _train(build, microbatches)


def grpo(job: Work, batch: int = work.GROUP_SIZE) -> Round:
    import trl

    model, tokenizer = _load(job)
    lengths: list[int] = []

    def reward(prompts: Any, completions: Any, completion_ids: Any, **_: Any) -> list[float]:
        lengths[:] = map(len, completion_ids)
        return [
            work.overlap(p[-1]["content"], c[0]["content"]) for p, c in zip(prompts, completions, strict=True)
        ]

    def build(folder: str) -> Any:
        options = _training(job, folder, batch, work.GROUP_SIZE)
        # TRL takes the template itself from the tokenizer.
        options["chat_template_kwargs"] = {k: v for k, v in job.chat_options.items() if k != "chat_template"}
        config = trl.GRPOConfig(**options, num_generations=work.GROUP_SIZE, beta=work.BETA, loss_type="grpo")
        data = _dataset(job).select_columns("prompt")
        return trl.GRPOTrainer(model, reward, config, train_dataset=data, **_common(tokenizer))

    def microbatches(trainer: Any, texts: list[Text]) -> tuple[list[Any], Callable[[], int]]:
        """As from its own loader: the whole group each time, of which it takes one part."""
        trainer.generation_config.max_new_tokens = trainer.max_completion_length = texts[0].limit
        group = [{"prompt": texts[0].prompt} for _ in range(work.GROUP_SIZE)]
        return [group] * (work.GROUP_SIZE // batch), lambda: sum(lengths)

    return _train(build, microbatches)


def dp(job: Work, batch: int) -> Round:
    """Opacus's hooks and optimizer, on microbatches of texts of like length."""
    import opacus
    import peft

    base, tokenizer = _load(job)
    model = peft.get_peft_model(base, _common(tokenizer)["peft_config"]).train()
    adam = torch.optim.AdamW(
        [weight for weight in model.parameters() if weight.requires_grad], work.LEARNING_RATE
    )
    wrapped = opacus.GradSampleModule(model, loss_reduction="sum")
    optimizer = opacus.optimizers.DPOptimizer(
        adam, noise_multiplier=1.0, max_grad_norm=1.0, expected_batch_size=work.DP_BATCH, loss_reduction="sum"
    )
    warnings.filterwarnings("ignore", "Full backward hook")

    def run(texts: list[Text]) -> Result:
        rows = sorted(
            ([*tokenizer.encode(t.prompt + t.rewrite), tokenizer.eos_token_id] for t in texts), key=len
        )
        given = len(tokenizer.encode(texts[0].prompt))
        for start in range(0, len(rows), batch):
            chosen = [torch.tensor(row, device=job.device) for row in rows[start : start + batch]]
            tokens = torch.nn.utils.rnn.pad_sequence(chosen, True, -100)
            logits = wrapped(tokens[:, :-1].clamp(min=0), use_cache=False).logits[:, given - 1 :].float()
            targets = tokens[:, given:].flatten()
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, reduction="sum").backward()
            optimizer.signal_skip_step(start + batch < len(rows))
            optimizer.step()
            optimizer.zero_grad()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return Result(sum(map(len, rows)))

    return run


def _load(job: Work) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=job.dtype).to(job.device)
    return model, transformers.AutoTokenizer.from_pretrained(job.model, padding_side="left")


def _rendered(job: Work, tokenizer: Any, turns: work.Chat) -> str:
    return tokenizer.apply_chat_template(
        turns, add_generation_prompt=True, tokenize=False, **job.chat_options
    )


def _dataset(job: Work) -> Any:
    """The trainers need one to start. Their steps are handed the round's texts instead."""
    import datasets

    text = job.rounds[0][0]
    row = {"prompt": text.prompt, "completion": [{"role": "assistant", "content": text.rewrite}]}
    return datasets.Dataset.from_list([row] * 512)


def _common(tokenizer: Any) -> dict[str, Any]:
    import peft

    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", r=work.LORA_RANK, lora_alpha=work.LORA_ALPHA, target_modules=_PROJECTIONS
    )
    return {"processing_class": tokenizer, "peft_config": lora}


def _training(job: Work, folder: str, batch: int, total: int) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "per_device_train_batch_size": batch,
        "gradient_accumulation_steps": total // batch,
        "learning_rate": work.LEARNING_RATE,
        "max_steps": 10**6,
        "use_cpu": job.device == "cpu",
        "bf16": job.dtype == "bfloat16",
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
    }


def _train(build: Callable[[str], Any], microbatches: Callable[[Any, list[Text]], Any]) -> Round:
    """The trainer's own loop, held between steps."""

    def run(inbox: queue.Queue, outbox: queue.Queue) -> None:
        counts: list[Callable[[], int]] = []

        def next_step(_: Any, count: int, device: Any) -> Any:
            batches, tokens = microbatches(trainer, inbox.get())
            counts.append(tokens)
            return fetch(iter(batches), count, device)

        class StepEnded(transformers.TrainerCallback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                outbox.put(Result(counts.pop()()))

        with tempfile.TemporaryDirectory() as folder:
            trainer = build(folder)
            fetch, trainer.get_batch_samples = trainer.get_batch_samples, next_step
            trainer.add_callback(StepEnded())
            trainer.train()

    return stepping.on_demand(run)
