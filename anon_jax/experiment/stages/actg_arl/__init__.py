"""ACTG-ARL: label the corpus, learn its features, train a generator on them, and steer it by anchored RL."""
