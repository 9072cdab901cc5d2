"""What comes with a model: its files, vocabulary, chat template and answer formats."""
