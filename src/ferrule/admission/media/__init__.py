"""Images and recordings: where they may come from, and how they become what a model reads."""
