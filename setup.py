"""Installs anon_jax. The recipes in configs/ ship inside the package as anon_jax.configs."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="anon_jax",
    version="0.1.0",
    description="Text privacy with small local language models, in JAX and Flax.",
    long_description=(Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["anon_jax", "anon_jax.*"]), "anon_jax.configs"],
    package_dir={"anon_jax.configs": "configs"},
    package_data={
        "": ["*.toml", "*.html", "*.json", "py.typed"],
        "anon_jax.datasets": ["toy.jsonl"],
        "anon_jax.datasets.corpus": ["texts/*"],
        "anon_jax.anonymizer": ["weights/*/*"],
    },
    install_requires=[
        "absl-py>=2.1",
        "array-record>=0.7",
        "defusedxml>=0.7",  # openpyxl uses it against XML bombs.
        # 0.7.0 needs typing-extensions 4.9, which openai and others rule out. Old pips backtrack over it.
        "dp-accounting>=0.6,<0.7",
        "etils[epath]>=1.12",
        "filelock>=3.16",
        "flax>=0.12.8",
        "huggingface-hub>=1.0",
        "importlib-resources",  # tensorflow-datasets imports it without declaring it.
        # Under JAX 0.12.1, CPU hosts hang in an all-reduce. Under 0.12.2, Flax 0.12.12 cannot be imported.
        "jax>=0.10.2,<0.12",
        "jinja2>=3.1",
        "matplotlib>=3.9",
        "ml-collections>=1.1",
        "nltk>=3.9",
        "numpy>=2.0",
        "openai>=2.0",
        "openpyxl>=3.1.5,<3.2",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12.13",
        "py3langid>=0.4",
        "pyarrow>=18",
        "regex",
        "rouge-score>=0.1.2",
        "sacrebleu>=2.4",
        "safetensors>=0.6",
        "scikit-learn>=1.6",
        "scipy>=1.13",
        "sentencepiece>=0.2",
        "sentencex>=1.0",
        "tabulate>=0.9",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.10",
        "tokenizers>=0.22",
        "tqdm>=4.66",
        "transformers>=5.27,<6",
    ],
    extras_require={
        "cuda": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
        "aim": ["mbi>=2.0,<3"],
        "search": ["gepa>=0.1.4,<0.2"],
        "mipro": ["dspy>=3.5,<4", "optuna"],
        "gcs": ["gcsfs", "google-cloud-storage"],
        # PyTorch, PEFT, TRL and Opacus are the tests' oracles. Nothing needs them at run time.
        "test": [
            "pytest>=8",
            "pytest-xdist>=3.6",
            "gcsfs",
            "gcp-storage-emulator",
            "torch==2.13.0",
            "mbi>=2.0,<3",
            "gepa>=0.1.4,<0.2",
            "dspy>=3.5,<4",
            "optuna",
            "opacus>=1.6,<1.7",
            "peft>=0.22,<0.23",
            "trl>=1.20,<1.21",
            "transformers[serving]",
            "pandas",
            "xlsxwriter",
        ],
        "lint": ["ruff>=0.17,<0.18", "mypy>=2.5,<2.6", "import-linter>=2.18"],
    },
    entry_points={"console_scripts": ["anon-jax = anon_jax.cli.main:main"]},
)
