"""Fields that OpenAI, vLLM or SGLang know and that cannot be honoured here. They are refused, never dropped."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule.core.errors import Refusal, brief

# Each with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "logits_processors": ([],),
    **dict.fromkeys(["custom_logit_processor", "custom_params", "suffix"], ("", {})),
    **dict.fromkeys(["audio", "prediction", "web_search_options", "moderation", "chat_template"], ()),
    **dict.fromkeys(["prompt_embeds", "input_embeds", "session_params"], ()),
    **dict.fromkeys(["bootstrap_host", "bootstrap_port", "bootstrap_room", "kv_transfer_params"], ()),
    **dict.fromkeys(["previous_response_id", "conversation", "max_tool_calls", "context_management"], ()),
    **dict.fromkeys(["functions", "documents", "image_data", "audio_data", "video_data"], ([],)),
    **dict.fromkeys(["store", "background", "use_beam_search", "return_hidden_states"], (False,)),
    "function_call": ("none",),
    "modalities": (["text"], []),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),  # on a route whose options lack it
    "length_penalty": (1,),
    "truncation": ("disabled",),
}


def refuse_unsupported(fields: Mapping[str, object], table: Mapping[str, tuple[object, ...]] = UNSUPPORTED) -> None:
    for name, harmless in table.items():
        if name in fields and fields[name] not in harmless:
            raise Refusal(name, f"is not supported here, but is {brief(fields[name])}")
