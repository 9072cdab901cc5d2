"""Embeddings, classes and scores, against sentence-transformers and Transformers."""

import json

import numpy as np
import openai
import pytest
import sentence_transformers
import torch
import transformers

from ferrule import LLM, Refusal
from tests.support import CROSS_ENCODER, EMBEDDER, ServerThread, eventually, post_and_never_read, refusal

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "A lighthouse stands on the rock.",
    "Hi",
    "Berlin has 3.7 million people. " * 20,
    "Ünïcödé and 漢字",
    "I hated it.",
]
QUERY = "How many people live in Berlin?"


@pytest.fixture(scope="module")
def theirs():
    return sentence_transformers.SentenceTransformer(EMBEDDER)


@pytest.fixture(scope="module", params=["cpu", "torch"])
def exact(request):
    """The settings of each runner in float32."""
    return {"runner": request.param, "quantization": "none"}


@pytest.fixture(scope="module")
def exact_embedder(exact):
    with ServerThread(EMBEDDER, **exact) as server:
        yield server


def post(server, path, **body):
    reply = server.http.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def column(reply, key):
    return np.array([each[key] for each in reply["data"]])


def test_int8_is_the_default_and_stays_close(embedder, cross_encoder, theirs):
    assert embedder.service.model.runner.quantization == cross_encoder.service.model.runner.quantization == "int8"
    ours = column(post(embedder, "/v1/embeddings", input=TEXTS), "embedding")
    assert (ours * theirs.encode(TEXTS)).sum(1).min() > 0.999
    expected = sentence_transformers.CrossEncoder(CROSS_ENCODER).predict([(QUERY, text) for text in TEXTS])
    scores = column(post(cross_encoder, "/score", text_1=QUERY, text_2=TEXTS), "score")
    np.testing.assert_allclose(scores, expected, atol=0.1)


def test_embeddings_in_every_shape(exact_embedder, theirs):
    embedder, expected = exact_embedder, theirs.encode(TEXTS)
    client = openai.OpenAI(base_url=f"{embedder.url}/v1", api_key="none")
    packed = client.embeddings.create(model=EMBEDDER, input=TEXTS)  # it asks for base64
    for ours in (
        np.array([each.embedding for each in packed.data]),
        column(post(embedder, "/v1/embeddings", input=TEXTS, dimensions=384), "embedding"),
        column(post(embedder, "/pooling", input=TEXTS), "data"),
        np.array([each["embedding"] for each in post(embedder, "/encode", text=TEXTS)]),
    ):
        print(f"least cosine: {(ours * expected).sum(1).min():.7f}")
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert packed.usage.prompt_tokens == sum(map(len, theirs.tokenizer(TEXTS).input_ids))
    by_ids = post(embedder, "/encode", input_ids=theirs.tokenizer(TEXTS[0]).input_ids)
    np.testing.assert_allclose(by_ids["embedding"], expected[0], atol=1e-5)
    states = column(post(embedder, "/pooling", input=TEXTS[0], task="token_embed"), "data")[0]
    np.testing.assert_allclose(states, theirs.encode(TEXTS[0], output_value="token_embeddings"), atol=1e-4)
    cosines = column(post(embedder, "/score", text_1=QUERY, text_2=TEXTS), "score")
    np.testing.assert_allclose(cosines, expected @ theirs.encode(QUERY), atol=1e-5)
    assert embedder.http.get("/health_generate").status_code == 200
    embedder.wait_until_idle()


def test_a_long_text_is_refused_or_cut_as_sentence_transformers_cuts_it(exact_embedder, theirs):
    embedder, text = exact_embedder, TEXTS[2] * 3 + TEXTS[0]
    assert "256" in refusal(embedder.http.post("/v1/embeddings", json={"input": text}))["message"]
    ours = column(post(embedder, "/v1/embeddings", input=text, truncate_prompt_tokens=-1), "embedding")[0]
    np.testing.assert_allclose(ours, theirs.encode(text), atol=1e-5)


@pytest.mark.parametrize("mode", ["cls", "max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"])
def test_pooling_is_read_from_the_models_own_files(theirs, tmp_path, mode, exact):
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling

    modules = [theirs[0], Pooling(384, mode), Dense(384, 24)]
    model = sentence_transformers.SentenceTransformer(
        modules=modules, prompts={"q": "query: "}, default_prompt_name="q"
    )
    model.save(str(tmp_path), create_model_card=False)
    with LLM(tmp_path, **exact) as llm:
        np.testing.assert_allclose(
            [each.outputs.embedding for each in llm.embed(TEXTS)], model.encode(TEXTS), atol=1e-4
        )


@pytest.mark.parametrize(
    ("pooling", "dense", "options"),
    [
        ({"include_prompt": False}, {}, {"similarity_fn_name": "dot"}),
        ({}, {"use_residual": True}, {"similarity_fn_name": "euclidean"}),
        ({}, {"use_residual": True, "out_features": 384}, {"similarity_fn_name": "manhattan", "truncate_dim": 16}),
    ],
)
def test_the_models_own_options_are_followed(theirs, tmp_path, pooling, dense, options):
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling

    modules = [theirs[0], Pooling(384, **pooling), Dense(384, **{"out_features": 24} | dense), Normalize()]
    prompts = {"prompts": {"query": "Find what answers: ", "document": "text: "}, "default_prompt_name": "document"}
    model = sentence_transformers.SentenceTransformer(modules=modules, **prompts, **options)
    model.save(str(tmp_path), create_model_card=False)
    with ServerThread(tmp_path, quantization="none") as server:
        for named in ({}, {"prompt_name": "query"}):
            ours = column(post(server, "/v1/embeddings", input=TEXTS, **named), "embedding")
            np.testing.assert_allclose(ours, model.encode(TEXTS, **named), atol=1e-4)
        expected = model.similarity(model.encode_query(QUERY), model.encode_document(TEXTS))[0]
        scores = column(post(server, "/score", text_1=QUERY, text_2=TEXTS), "score")
        np.testing.assert_allclose(scores, expected, atol=1e-3)
        unknown = server.http.post("/v1/embeddings", json={"input": "Hi", "prompt_name": "title"})
        assert "query" in refusal(unknown)["message"]


def test_a_cross_encoders_own_activation_is_followed(tmp_path):
    model = sentence_transformers.CrossEncoder(CROSS_ENCODER, activation_fn=torch.nn.Tanh())
    model.save(str(tmp_path), create_model_card=False)
    with LLM(tmp_path, quantization="none") as llm:
        ours = [each.outputs.score for each in llm.score(QUERY, TEXTS)]
    np.testing.assert_allclose(ours, model.predict([(QUERY, text) for text in TEXTS]), atol=1e-3)


@pytest.fixture
def exact_cross_encoder(exact):
    with ServerThread(CROSS_ENCODER, **exact) as server:
        yield server


def test_scores_and_ranks(exact_cross_encoder, exact):
    cross_encoder = exact_cross_encoder
    model = sentence_transformers.CrossEncoder(CROSS_ENCODER)
    expected = model.predict([(QUERY, text) for text in TEXTS])
    for body in (
        {"text_1": QUERY, "text_2": TEXTS},
        {"data_1": [QUERY] * 5, "data_2": TEXTS},
        {"queries": QUERY, "items": TEXTS},
    ):
        np.testing.assert_allclose(column(post(cross_encoder, "/v1/score", **body), "score"), expected, atol=1e-3)
    for path in ("/rerank", "/v1/rerank", "/v2/rerank"):
        results = post(cross_encoder, path, query=QUERY, documents=TEXTS, top_n=2)["results"]
        assert [each["index"] for each in results] == list(np.argsort(-expected)[:2])
        assert results[0]["document"] == {"text": TEXTS[2]}
    cut = post(cross_encoder, "/score", text_1=QUERY, text_2=TEXTS[2] * 9, truncate_prompt_tokens=-1)
    np.testing.assert_allclose(column(cut, "score"), model.predict([(QUERY, TEXTS[2] * 9)]), atol=1e-3)
    with LLM(CROSS_ENCODER, **exact) as llm:
        np.testing.assert_allclose([each.outputs.score for each in llm.score(QUERY, TEXTS)], expected, atol=1e-3)
        with pytest.raises(Refusal, match="this model does classify and score"):
            llm.embed("Hi")


def test_classes_and_their_log(tmp_path):
    expected = transformers.pipeline("text-classification", SENTIMENT)(TEXTS)
    with ServerThread(
        SENTIMENT, log_requests=True, log_requests_format="json", log_requests_target=[str(tmp_path)]
    ) as server:
        reply = post(server, "/classify", input=TEXTS)
        native = post(server, "/classify", text=TEXTS[-1])
    assert list(column(reply, "label")) == [each["label"] for each in expected]
    np.testing.assert_allclose(column(reply, "probs").max(1), [each["score"] for each in expected], atol=1e-4)
    logged = json.loads(next(tmp_path.iterdir()).read_text().splitlines()[-1])
    assert (logged["obj"]["text"], logged["out"]["embedding"]) == (TEXTS[-1], native["embedding"])


def test_a_decoder_pools_its_last_token(tiny_model):
    ids = [[5, 6, 7, 8], [9, 10]]
    with LLM(tiny_model, runner="pooling") as llm:
        results = llm.encode([{"prompt_token_ids": each} for each in ids], use_activation=False)
    model = transformers.AutoModel.from_pretrained(tiny_model)
    for each, result in zip(ids, results, strict=True):
        states = model(**transformers.BatchEncoding({"input_ids": [each]}, tensor_type="pt")).last_hidden_state
        np.testing.assert_allclose(result.outputs.data, states[0, -1].detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/v1/embeddings", {"input": ""}, "input"),
        ("/v1/embeddings", {"input": []}, "input"),
        ("/v1/embeddings", {}, "input"),
        ("/v1/embeddings", {"input": "Hi", "dimensions": 64}, "dimensions"),
        ("/v1/embeddings", {"input": "Hi", "encoding_format": "hex"}, "encoding_format"),
        ("/v1/embeddings", {"input": "Hi", "stream": True}, "stream"),
        ("/v1/embeddings", {"input": "Hi", "data_parallel_rank": 1}, "data_parallel_rank"),
        ("/v1/embeddings", {"input": "Hi", "lora_path": "a"}, "model"),
        ("/v1/embeddings", {"messages": [{"role": "user", "content": "Hi"}]}, "messages"),
        ("/encode", {"input_ids": [30522]}, "input_ids"),
        ("/pooling", {"input": "Hi", "task": "score"}, "task"),
        ("/classify", {"input": "Hi"}, "model"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["c"] * 3}, "text_1"),
        ("/rerank", {"query": "a", "documents": [1]}, "documents"),
        ("/v1/completions", {"prompt": "Hi"}, "model"),
        ("/generate", {"text": "Hi"}, "model"),
        ("/v1/audio/transcriptions", {}, "model"),
    ],
)
def test_refusals(embedder, path, body, param):
    assert refusal(embedder.http.post(path, json=body))["param"] == param


def test_ids_need_a_flag_and_a_chat_model_does_not_embed(embedder, server):
    assert (
        "check_embedding_ctx_length"
        in refusal(embedder.http.post("/v1/embeddings", json={"input": [[5, 6]]}))["message"]
    )
    assert refusal(server.http.post("/v1/embeddings", json={"input": "Hi"}))["param"] == "model"


def test_a_disconnect_stops_the_work(embedder):
    before = embedder.metric("vllm:prompt_tokens_total")
    with post_and_never_read(embedder.address, "/v1/embeddings", {"input": [TEXTS[2]] * 1000}):
        eventually(lambda: embedder.metric("vllm:prompt_tokens_total") > before)
    embedder.wait_until_idle()
    assert embedder.metric("vllm:request_success_total", finished_reason="abort") > 0


def test_a_text_that_breaks_the_models_head_fails_alone(editable_model, monkeypatch):
    shape = {"vocab_size": 49152, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    shape |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    transformers.BartForSequenceClassification(transformers.BartConfig(**shape)).save_pretrained(editable_model)
    with ServerThread(editable_model) as server:
        assert len(post(server, "/encode", input_ids=[[5, 6, 2], [5, 2, 2]])) == 2  # it wants one end token in each
        failed = refusal(server.http.post("/encode", json={"input_ids": [5, 6]}), 500)
        assert "has failed on this text: " in failed["message"]
        with monkeypatch.context() as patch:
            patch.setattr(transformers.BartModel, "forward", lambda *_, **__: torch.empty(1 << 60))
            failed = refusal(server.http.post("/encode", json={"input_ids": [5, 2]}), 503)
        assert "ran out of memory" in failed["message"]
        assert len(post(server, "/encode", input_ids=[5, 2])["embedding"]) == 3
