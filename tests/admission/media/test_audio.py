import io
import re
import shutil
import subprocess

import numpy as np
import openai
import pytest
import soundfile
import soxr
import transformers

from ferrule import LLM, SamplingParams
from tests.support import ServerThread, reference, refusal

WHISPER = "openai/whisper-tiny"
RATE = 16000

pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


def spoken(text):
    wave = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "135", "--stdout", text], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(wave.stdout), dtype="float32")
    return soxr.resample(samples, rate, RATE) * 0.9


def saved(samples, kind="WAV", rate=RATE, channels=1):
    soundfile.write(
        file := io.BytesIO(), np.stack([soxr.resample(samples, RATE, rate)] * channels, 1), rate, format=kind
    )
    return file.getvalue()


def words(text):
    return re.findall("[a-z]+", text.lower())


@pytest.fixture(scope="module")
def speech():
    return spoken("Good morning, everyone.")


@pytest.fixture(scope="module")
def served():
    with ServerThread(WHISPER) as server:
        yield server


@pytest.fixture(scope="module")
def transcribe(served):
    client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="none", max_retries=0)
    return lambda content, **fields: client.audio.transcriptions.create(model=WHISPER, file=("a", content), **fields)


def test_the_same_tokens_as_transformers_and_a_constraint(speech):
    model, processor = (
        reference(WHISPER, "AutoModelForSpeechSeq2Seq"),
        transformers.AutoProcessor.from_pretrained(WHISPER),
    )
    clips = [speech, spoken("Please send me seven yellow umbrellas before the end of the month.")]
    prompts = [{"prompt": "<|startoftranscript|>", "multi_modal_data": {"audio": (clip, RATE)}} for clip in clips]
    with LLM(WHISPER) as llm:
        results = llm.generate(prompts, SamplingParams(temperature=0))
        choices = ["Good evening, everyone.", "Good morning, everyone."]
        (chosen,) = llm.generate(prompts[0], SamplingParams(temperature=0, structured_outputs={"choice": choices}))
    for clip, result in zip(clips, results, strict=True):
        features = processor(clip, sampling_rate=RATE, return_tensors="pt").input_features
        expected = model.generate(features, return_dict_in_generate=True).sequences[0].tolist()
        assert result.prompt_token_ids + result.outputs[0].token_ids == expected
    assert chosen.outputs[0].text == choices[1]


@pytest.mark.parametrize(("kind", "rate", "channels"), [("WAV", RATE, 1), ("FLAC", 48000, 2), ("MP3", 44100, 2)])
def test_formats(transcribe, speech, kind, rate, channels):
    assert words(transcribe(saved(speech, kind, rate, channels)).text) == words("Good morning everyone")


def test_longer_than_a_window_whole_and_streamed(transcribe, speech):
    silence = np.zeros(8 * RATE, np.float32)
    parts = [
        spoken("Good morning, everyone."),
        *[silence] * 3,
        speech,
        speech,
        speech,
        silence,
        spoken("Thank you."),
    ]
    recording = saved(np.concatenate(parts))
    whole = transcribe(recording, response_format="verbose_json", language="en")
    assert (
        whole.duration == pytest.approx(sum(map(len, parts)) / RATE) and whole.duration > 32 and whole.language == "en"
    )
    assert words(whole.text)[:2] == ["good", "morning"] and words(whole.text)[-2:] == ["thank", "you"]
    *deltas, done = transcribe(recording, stream=True, language="en")
    assert "".join(each.delta for each in deltas) == done.text == whole.text


def test_text_and_a_prompt(transcribe, speech):
    assert "morning" in transcribe(saved(speech), response_format="text", prompt="A greeting.", temperature=0)


@pytest.mark.parametrize(
    ("content", "fields", "param"),
    [
        (b"", {}, "file"),
        (b"RIFF not a recording", {}, "file"),
        (saved(np.zeros(0, np.float32)), {}, "file"),
        (None, {"language": "tlh"}, "language"),
        (None, {"response_format": "srt"}, "response_format"),
        (None, {"timestamp_granularities[]": "word"}, "timestamp_granularities"),
        (None, {"temperature": "warm"}, "temperature"),
        (None, {"prompt": "word " * 300}, "prompt"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(served, speech, content, fields, param):
    files = {"file": ("a.wav", saved(speech) if content is None else content)}
    assert refusal(served.http.post("/v1/audio/transcriptions", files=files, data=fields))["param"] == param


def test_the_wrong_kind_and_the_limit(served, speech, monkeypatch):
    assert "/v1/audio/transcriptions" in refusal(served.complete())["message"]
    assert "multipart" in refusal(served.http.post("/v1/audio/transcriptions", json={}))["message"]
    monkeypatch.setattr("ferrule.admission.media.audio.MOST_SECONDS", 1)
    assert "limit" in refusal(served.http.post("/v1/audio/transcriptions", files={"file": saved(speech)}))["message"]
    assert served.http.get("/health_generate").status_code == 200
    served.wait_until_idle()
