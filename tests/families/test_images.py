"""Images on the CPU runner, against Transformers: Gemma 3's mask, Qwen3.5's positions, and SmolVLM's tiles."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ferrule import LLM, Refusal, SamplingParams, StartupError
from ferrule.core import machine
from tests.families.test_gemma import GEMMA3
from tests.families.test_multimodal import TEXT, VISION
from tests.families.test_recurrent import MODELS as RECURRENT
from tests.pictures import data_url

pytestmark = pytest.mark.full

SPECIAL = ["<eos>", "<open>", "<close>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
EOS, OPEN, CLOSE, SOFT = range(4)
SIZE, WRITTEN = 280, 3
EXACT = {"quantization": "none", "kv_cache_dtype": "float32", "max_logprobs": SIZE}
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}{{ 'MARK' if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}{% endfor %}"
)
WIDE, TALL = (
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)) for shape in ((32, 80), (56, 24))
)


def tokenizer_with(mark):
    """Runs of line breaks are tokens, as in Gemma's, so an image's margin merges with its neighbours."""
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
    raw = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, [("Ċ", "Ċ"), ("ĊĊ", "Ċ")]))
    raw.pre_tokenizer, raw.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    raw.add_special_tokens(SPECIAL)
    names = {"boi_token": "<open>", "eoi_token": "<close>", "image_token": "<image>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw,
        eos_token="<eos>",
        extra_special_tokens=names,
        chat_template=TEMPLATE.replace("MARK", mark),
    )


def gemma(text):
    tokenizer, tokens = tokenizer_with("<open>"), {"boi_token_index": OPEN, "eoi_token_index": CLOSE}
    config = transformers.Gemma3Config(
        text_config=TEXT | GEMMA3 | text,
        vision_config=VISION | {"image_size": 48, "patch_size": 4},
        mm_tokens_per_image=36,  # more than the window, and than two pages
        image_token_index=SOFT,
        **tokens,
    )
    pixels = transformers.Gemma3ImageProcessorPil(size={"height": 48, "width": 48})
    processor = transformers.Gemma3Processor(pixels, tokenizer, image_seq_length=36)
    return config, tokenizer, processor, processor


def qwen(text):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 72}
    config = transformers.Qwen3_5Config(
        text_config=TEXT | RECURRENT["qwen"][1] | text,
        vision_config=vision | {"patch_size": 4, "num_position_embeddings": 16},
        image_token_id=SOFT,
    )
    tokenizer = tokenizer_with("<open><image><close>")
    pixels = transformers.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 4096})

    def process(text, images, **options):
        """Qwen's own processor needs torchvision."""
        inputs, (first, *rest) = pixels(images, **options), text.split("<image>")
        counts = (inputs["image_grid_thw"].prod(-1) // 4).tolist()
        whole = first + "".join("<image>" * count + part for count, part in zip(counts, rest, strict=True))
        tokens = tokenizer(whole, **options)["input_ids"]
        return {**inputs, "input_ids": tokens, "mm_token_type_ids": (tokens == SOFT).int()}

    return config, tokenizer, pixels, process


def smolvlm(text):
    config = transformers.Idefics3Config(
        text_config=TEXT | text | {"model_type": "llama"},
        vision_config=VISION | {"image_size": 32, "patch_size": 4},
        image_token_id=SOFT,
        pad_token_id=EOS,
    )
    tokenizer = tokenizer_with("<image>")
    pixels = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = transformers.Idefics3Processor(pixels, tokenizer, image_seq_len=16)
    return config, tokenizer, processor, processor


def save(folder, family):
    """Returns what gives Transformers' tokens for a chat, and its log-probabilities along those and `more`."""
    config, tokenizer, saved, process = family({"vocab_size": SIZE, "eos_token_id": EOS})
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for name, weight in model.named_parameters():
        if "mm_input_projection" in name:  # it starts as zeros
            torch.nn.init.normal_(weight, std=0.3)
    for part in (model, tokenizer, saved):
        part.save_pretrained(folder)

    def expect(parts, more):
        text = tokenizer.apply_chat_template(chat_of(parts, lambda image: {"type": "image"}), tokenize=False)
        inputs = dict(
            process(text=text, images=[each for each in parts if not isinstance(each, str)], return_tensors="pt")
        )
        prompt = inputs["input_ids"][0].tolist()
        inputs.pop("attention_mask", None)
        for name in inputs.keys() & {"input_ids", "token_type_ids", "mm_token_type_ids"}:
            inputs[name] = torch.cat([inputs[name], torch.tensor([more]) * (name == "input_ids")], 1)
        with torch.no_grad():
            return prompt, model(**inputs).logits[0].log_softmax(-1).numpy()

    return expect


def chat_of(parts, shown=lambda image: {"type": "image_url", "image_url": {"url": data_url(image)}}):
    content = [{"type": "text", "text": each} if isinstance(each, str) else shown(each) for each in parts]
    return [{"role": "user", "content": content}]


def assert_like_transformers(llm, expect, *chats, scores_prompt=False):
    options = {"prompt_logprobs": SIZE} if scores_prompt else {}
    params = SamplingParams(
        temperature=0, max_tokens=WRITTEN, ignore_eos=True, logprobs=SIZE, logit_bias={SOFT: -100}, **options
    )
    results = llm.chat([chat_of(parts) for parts in chats], params)
    for parts, result in zip(chats, results, strict=True):
        (answer,) = result.outputs
        prompt, expected = expect(parts, answer.token_ids)
        assert result.prompt_token_ids == prompt
        rows = [*(result.prompt_logprobs[1:] if scores_prompt else ()), *answer.logprobs]
        ours = np.array([[row[token].logprob for token in range(SIZE)] for row in rows])
        assert np.abs(ours - expected[-1 - len(rows) : -1]).max() < 1e-3
    return results


@pytest.mark.parametrize("step", [2048, 7], ids=["whole", "chunked"])
@pytest.mark.parametrize("family", [gemma, qwen, smolvlm])
def test_one_image_and_two_match_transformers(tmp_path, family, step):
    expect, question = save(tmp_path, family), "Which is it, the first or the second?"
    one, two = ("See ", WIDE, question), ("See ", WIDE, question, TALL, "And now?")
    with LLM(tmp_path, runner="cpu", max_num_batched_tokens=step, **EXACT) as llm:
        assert_like_transformers(llm, expect, one, two, (TALL, "and", WIDE), scores_prompt=True)
        first, second, other = assert_like_transformers(llm, expect, one, two, ("See ", TALL, question))
        assert second.num_cached_tokens > first.num_cached_tokens >= 48
        assert SOFT not in other.prompt_token_ids[: other.num_cached_tokens]


def test_a_prompt_goes_on_from_a_page_that_ends_within_gemmas_image(tmp_path):
    expect = save(tmp_path, gemma)
    with LLM(tmp_path, **EXACT) as llm:
        assert_like_transformers(llm, expect, ("Look: ", WIDE, "this one, please."))
        (result,) = assert_like_transformers(llm, expect, ("Look: ", WIDE))
        assert result.prompt_token_ids[result.num_cached_tokens] == SOFT


def test_gemmas_image_tokens_are_text_in_a_chat_and_refused_in_a_prompt(tmp_path):
    save(tmp_path, gemma)
    with LLM(tmp_path) as llm:
        (result,) = llm.chat(chat_of(["<open><image>", WIDE]), SamplingParams(max_tokens=1))
        assert tokenizer_with("").decode(result.prompt_token_ids).startswith("user:\n<open><image>\n\n")
        assert (result.prompt_token_ids.count(OPEN), result.prompt_token_ids.count(SOFT)) == (1, 36)
        with pytest.raises(Refusal, match="one placeholder for each image"):
            llm.generate({"prompt": "<open><image>", "multi_modal_data": {"image": WIDE}})


def test_without_pytorch_text_is_served_and_an_image_names_the_extra(tmp_path, monkeypatch):
    save(tmp_path, qwen)
    monkeypatch.setattr(machine, "has_torch", lambda: False)
    with LLM(tmp_path) as llm:
        assert llm.chat(chat_of(["Hello"]), SamplingParams(max_tokens=2, ignore_eos=True))[0].outputs[0].token_ids
        with pytest.raises(Refusal, match=r"Image 0 .*needs PyTorch.*\[torch\]"):
            llm.chat(chat_of([WIDE]))


def test_the_processors_options_apply_and_an_unknown_one_is_named(tmp_path):
    save(tmp_path, qwen)
    with LLM(tmp_path, mm_processor_kwargs={"max_pixels": 640, "min_pixels": 64}) as llm:
        assert llm.chat(chat_of([WIDE]), SamplingParams(max_tokens=1))[0].prompt_token_ids.count(SOFT) == 10
    with pytest.raises(StartupError, match="sets most_pixels"):
        LLM(tmp_path, mm_processor_kwargs={"most_pixels": 640})
