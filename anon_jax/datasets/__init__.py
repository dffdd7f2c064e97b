"""The data sets: TFDS builders, our own corpus, ReAnon's benchmark and users' own records."""
