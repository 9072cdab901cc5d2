"""What `ferrule eval` and `LLM.evaluate` find out from labelled texts and the records made of them."""
