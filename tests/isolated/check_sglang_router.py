import json
import sys

from tests.isolated.fleet import Frontend, free_port, started
from tests.support import ServerThread, events, eventually, first_choice, json_schema, record

SCHEMA = record(is_tall={"type": "boolean"})


def test_two_servers_behind_it():
    router = Frontend(port := free_port())
    with ServerThread(threads=1) as first, ServerThread(threads=1) as second:
        flags = [
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--prometheus-host",
            "127.0.0.1",
            "--prometheus-port",
            free_port(),
        ]
        flags += ["--policy", "round_robin", "--worker-urls", first.url, second.url]
        with started(sys.executable, "-m", "sglang_router.launch_router", *flags):
            router.wait_until_ready()
            eventually(
                lambda: (
                    router.chat(max_tokens=1)
                    and all(each.metric("sglang:num_requests_total") for each in (first, second))
                )
            )
            for _ in range(2):
                assert json.loads(
                    first_choice(router.chat(response_format=json_schema(SCHEMA)))["message"]["content"]
                ).keys() == {"is_tall"}
            assert first_choice(router.chat(regex="[0-9]{3}"))["message"]["content"].isdigit()
            assert events(router.chat(stream=True))[-1]["choices"][0]["finish_reason"]
            assert router.chat(regex="(a").status_code == 400
            native = router.http.post("/generate", json={"text": "Hi", "sampling_params": {"regex": "[0-9]{3}"}})
            assert native.json()["text"].isdigit()
            # What docs/scaling.md warns of.
            for dropped in ({"guided_regex": "[0-9]{3}"}, {"structured_outputs": {"regex": "[0-9]{3}"}}):
                assert not first_choice(router.chat(**dropped))["message"]["content"].isdigit()
