"""The peak memory of loading a model and of exporting it, beside the size of its weights."""

import argparse
import os
import tempfile
from pathlib import Path

import tabulate

from anon_jax.models import hf_files
from benchmarks import scaling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-1.7b", help="A model whose files are in bfloat16.")
    flags = parser.parse_args()
    weights_gb = (
        sum(path.stat().st_size for path in hf_files.locate(flags.model).glob("model*.safetensors")) / 1e9
    )
    table = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.txt").write_text("Once upon a time\n")
        commands = {
            "load, and generate": ["generate", f"--input={folder}/in.txt", "--max_new_tokens=4"],
            "export": ["export", f"--output={folder}/export"],
        }
        for name, arguments in commands.items():
            peak = scaling.run([*arguments, f"--model={flags.model}", "--dtype=bfloat16"], os.environ).peak_gb
            table.append((name, peak, peak / weights_gb))
    print(
        tabulate.tabulate(
            table, ("", "peak GB", f"of {weights_gb:.2f} GB"), tablefmt="github", floatfmt=".2f"
        )
    )


if __name__ == "__main__":
    main()
