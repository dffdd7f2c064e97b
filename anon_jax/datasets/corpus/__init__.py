"""Our own corpus: model-written texts, with their cues and identifiers marked inline."""
