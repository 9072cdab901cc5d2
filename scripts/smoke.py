"""Gets one constrained answer from an install that has nothing but Ferrule's core."""

import importlib.util

import ferrule.server.launch

assert importlib.util.find_spec("torch") is None, "the core install has brought PyTorch"
with ferrule.LLM("HuggingFaceTB/SmolLM2-135M-Instruct", weight_cache=False) as llm:
    params = ferrule.SamplingParams(temperature=0, structured_outputs={"json": {"enum": ["Paris", "Rome"]}})
    (result,) = llm.chat([{"role": "user", "content": "What is the capital of France?"}], params)
assert result.outputs[0].text == '"Paris"', result
print("The core install works.")
