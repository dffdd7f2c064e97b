"""Aug-PE (Xie et al., 2024): private texts vote for generated ones, and the winners are varied."""

from collections.abc import Sequence

import numpy as np

from anon_jax.inference.language_model import LanguageModel
from anon_jax.synthesis.generator import SamplingSettings

_BLOCK = 1024


def votes(private: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each embedding gives 1 to its nearest candidate."""
    blocks = (private[start : start + _BLOCK] for start in range(0, len(private), _BLOCK))
    nearest = [index for block in blocks for index in (block @ candidates.T).argmax(1)]
    return np.bincount(np.array(nearest, int), minlength=len(candidates))


def winners(noisy_votes: np.ndarray, count: int, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Drawn by votes, each less one deviation of the noise so that few win on noise alone."""
    weights = np.maximum(noisy_votes - sigma, 0) + 1e-9
    return rng.choice(len(weights), count, p=weights / weights.sum())


def varied(
    model: LanguageModel,
    texts: Sequence[str],
    description: str,
    limit: int,
    sampling: SamplingSettings,
    seed: int,
) -> list[str]:
    request = f"This is {description}. Write another like it, in other words. Reply with the new text alone."
    prompts = [[{"role": "user", "content": f"{text}\n\n{request}"}] for text in texts]
    replies = model.generate(prompts, max_new_tokens=limit, seed=seed, **sampling.options())
    return [reply.text.strip() or text for text, reply in zip(texts, replies, strict=True)]
