"""Ways to anonymize. A new one is a frozen dataclass of its settings, and a line in `METHODS`."""

from anon_jax.anonymization.methods.agentstealth import AgentStealth
from anon_jax.anonymization.methods.base import Method
from anon_jax.anonymization.methods.dropping import DropCues
from anon_jax.anonymization.methods.feedback import Feedback
from anon_jax.anonymization.methods.masking import Mask
from anon_jax.anonymization.methods.prompting import DpPrompt, OnePass, Paraphrase
from anon_jax.anonymization.methods.rupta import Rupta
from anon_jax.anonymization.methods.seal import Refine
from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.methods.stored import Stored

METHODS: dict[str, type[Method]] = {
    "rewrite": OnePass,
    "refine": Refine,
    "feedback": Feedback,
    "agentstealth": AgentStealth,
    "rupta": Rupta,
    "paraphrase": Paraphrase,
    "dp_prompt": DpPrompt,
    "mask": Mask,
    "searched": Searched,
    "drop_cues": DropCues,
    "file": Stored,
}
