"""From text to terms: tokenization, stop lists, stemming and the lexicon."""
