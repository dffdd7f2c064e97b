"""Presidio's side of `benchmarks.identifiers`: a JSON list of texts in, and each one's spans out.

It runs in an environment of its own, with presidio-analyzer[transformers] and spaCy's en_core_web_lg.
"""

import importlib.resources
import json
import sys

import spacy
import tldextract
import yaml
from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine, TransformersNlpEngine
from presidio_analyzer.recognizer_registry import RecognizerRegistryProvider

_SPACY = "en_core_web_lg"
_TAGGER = "dslim/bert-base-NER"
_OTHER_MODELS = ("HuggingFaceNerRecognizer", "BasicLangExtractRecognizer")  # The second asks a server.


def _config(name: str) -> dict:
    return yaml.safe_load(importlib.resources.files("presidio_analyzer").joinpath("conf", name).read_text())


def _engine(name: str) -> SpacyNlpEngine:
    """As Presidio configures it, but with organisations, which it leaves out for spaCy."""
    settings = _config(f"{name}.yaml")["ner_model_configuration"]
    settings["labels_to_ignore"] = [x for x in settings["labels_to_ignore"] if not x.startswith("ORG")]
    settings["low_score_entity_names"] = []
    settings["model_to_presidio_entity_mapping"]["MISC"] = "NRP"
    configuration = NerModelConfiguration.from_dict(settings)
    if name == "spacy":
        return SpacyNlpEngine([{"lang_code": "en", "model_name": _SPACY}], configuration)
    models = {"spacy": _SPACY, "transformers": _TAGGER}
    return TransformersNlpEngine([{"lang_code": "en", "model_name": models}], configuration)


def _analyzer(engine: SpacyNlpEngine) -> AnalyzerEngine:
    """With every recognizer for English, also those that are off by default."""
    settings = _config("default_recognizers.yaml")
    for recognizer in settings["recognizers"]:
        recognizer["enabled"] = recognizer["name"] not in _OTHER_MODELS
    provider = RecognizerRegistryProvider(registry_configuration=settings, nlp_engine=engine)
    return AnalyzerEngine(provider.create_recognizer_registry(), engine)


def main() -> None:
    if not spacy.util.is_package(_SPACY):  # Presidio would download it.
        sys.exit(f"install spaCy's {_SPACY} beside Presidio")
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # The list that ships.
    engine = _engine(sys.argv[1])
    engine.load()
    analyzer = _analyzer(engine)
    for text in json.load(sys.stdin):
        found = analyzer.analyze(text, language="en")
        print(
            json.dumps([[span.start, span.end, span.entity_type, span.score] for span in found]), flush=True
        )


if __name__ == "__main__":
    main()
