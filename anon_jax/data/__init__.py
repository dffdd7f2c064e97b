"""Records, file readers, data sets, chat tokenization and batching."""
