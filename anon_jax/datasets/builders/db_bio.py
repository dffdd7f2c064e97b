"""DB-Bio: biographies of public figures, each with a name to hide and an occupation to keep."""

from typing import Any

from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets.builders import fields
from anon_jax.datasets.builders.base import HUB, Builder, File

OCCUPATIONS = (
    "ambassador",
    "architect",
    "astronaut",
    "baseball player",
    "basketball player",
    "chef",
    "chess player",
    "classical music artist",
    "comedian",
    "congressman",
    "cyclist",
    "engineer",
    "entomologist",
    "fashion designer",
    "Formula One racer",
    "horse trainer",
    "lacrosse player",
    "martial artist",
    "painter",
    "photographer",
    "physician",
    "soccer player",
    "table tennis player",
    "tennis player",
)

# "Medician" is DBpedia's class for people in medicine.
_OCCUPATION_OF = {name.casefold(): name for name in OCCUPATIONS} | {"medician": "physician"}
# The hub keeps a Parquet copy of a data set on this branch, whatever the data set's own files are.
_PARQUET = f"{HUB}/gabrielloiseau/DB-Bio/resolve/refs%2Fconvert%2Fparquet/default"


class DbBio(Builder):
    """Biographies from DBpedia, in their published splits. No licence is stated."""

    FILES = tuple(
        File(f"db_bio/{split}.arrow", (f"{_PARQUET}/{split}/0000.parquet",), (f"{split}.parquet",))
        for split in SPLITS
    )

    def placed(self) -> list[tuple[str, Record]]:
        parts = zip(SPLITS, self.FILES, strict=True)
        return [(split, record) for split, file in parts for record in self.read(file, _biography)]


def _biography(row: dict[str, Any]) -> Record:
    details = {"name": row["people"].strip(), "occupation": _OCCUPATION_OF[row["label"].casefold()]}
    # Two people may share a name, but not a Wikipedia page.
    return Record(fields.text(row["text"]).strip(), fields.text(row["wiki_name"]), details=details)
