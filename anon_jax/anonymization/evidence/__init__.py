"""Evidence-guided editing: find the words that give an author away, and make only those more general."""
