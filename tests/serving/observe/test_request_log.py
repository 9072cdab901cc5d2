import json
import logging
import re
import socket
import threading

import pytest

from ferrule.core.settings import ServerSettings
from ferrule.serving.observe import log_targets
from tests.support import ServerProcess, ServerThread, eventually, post_and_never_read, record, refusal

SECRET = "confidential"
AWKWARD = f'{SECRET} "é"\n\r\x85\u2028\x1b[0m ' + "~" * 3000 + " end"
TOKEN = "key-that-must-not-be-logged"


class Logged:
    def __init__(self, server, folder):
        self.server, self._file, self._seen = server, folder / f"{socket.gethostname()}_0.log", 0

    def configure(self, level, style="json", **more):
        settings = {"log_requests": True, "log_requests_level": level, "log_requests_format": style} | more
        return self.server.http.post("/configure_logging", json=settings)

    def new_lines(self):
        """Up to the next finish record."""

        def read():
            text = self._file.read_text()
            lines = text.splitlines()[self._seen :]
            return lines if text.endswith("\n") and lines and re.search("request.finished|Finish:", lines[-1]) else None

        lines = eventually(read)
        self._seen += len(lines)
        return lines

    def new_records(self):
        return [json.loads(line) for line in self.new_lines()]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs") / "made"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGLANG_LOG_REQUEST_HEADERS", "X-Team, Authorization")
        server = ServerThread(server_settings=ServerSettings(api_key=[TOKEN]), log_requests_target=[str(folder)])
    with server:
        server.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield Logged(server, folder)


@pytest.mark.parametrize("level", range(4))
def test_json_levels(logged, level):
    logged.configure(level)
    logged.server.complete(prompt=AWKWARD, max_tokens=2, rid="r", suffix=None, logit_bias={"2644": 100})
    *openai, received, finished = records = logged.new_records()
    assert [each["event"] for each in records] == ["request.received.openai", "request.received", "request.finished"][
        level < 2 :
    ]
    assert (list(received), list(finished)[-1]) == (["timestamp", "event", "rid", "obj"], "out")
    assert ("sampling_params" in received["obj"]) == (level >= 1)
    assert finished["out"]["meta_info"]["completion_tokens"] == 2
    if level < 2:
        assert SECRET not in str(records) and finished["out"].keys() == {"meta_info"}
    else:
        shown = AWKWARD if level == 3 else AWKWARD[:1024] + "..." + AWKWARD[-1024:]
        assert openai[0]["obj"]["prompt"] == received["obj"]["text"] == finished["obj"]["text"] == shown
        assert finished["out"]["text"] == " cat cat" and "suffix" not in openai[0]["obj"]


@pytest.mark.parametrize("level", range(4))
def test_text_levels(logged, level):
    logged.configure(level, "text")
    logged.server.http.post("/generate", json={"text": AWKWARD, "rid": "r\n", "sampling_params": {"max_new_tokens": 1}})
    received, finished = logged.new_lines()
    assert re.match(r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] Receive: obj=GenerateReqInput\(rid='r\\n', ", received)
    assert re.search(r"\] Finish: obj=GenerateReqInput\(.*\), out=\{", finished)
    shown = {2: f"text={AWKWARD[:1024]!r} ... {AWKWARD[-1024:]!r}", 3: f"text={AWKWARD!r}"}
    assert shown[level] in finished if level >= 2 else SECRET not in received + finished
    assert ("'max_new_tokens': 1" in received) == (level >= 1)


def test_ids_are_logged_as_text_by_the_writer_and_the_request_is_unchanged(logged, monkeypatch):
    vocabulary, threads = logged.server.service.model.vocabulary, set()
    decode = vocabulary.decode
    monkeypatch.setattr(vocabulary, "decode", lambda ids: threads.add(threading.current_thread().name) or decode(ids))
    logged.configure(3)
    body = {"input_ids": [[1, 2644], [81]], "sampling_params": {"max_new_tokens": 1}}
    logged.server.http.post("/generate", json=body)
    received, finished = logged.new_records()
    assert received["obj"]["text"] == finished["obj"]["text"] == ["<|im_start|> cat", "a"]
    assert (finished["obj"]["replay"]["body"], threads) == (body, {"ferrule-log"})


def test_only_listed_headers_and_never_the_key(logged):
    logged.configure(3)
    headers = {"X-Team": "blue", "X-SMG-Routing-Key": "k", "X-Other": "no"}
    logged.server.http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1}, headers=headers)
    assert [each["headers"] for each in logged.new_records()] == [{"x-smg-routing-key": "k", "x-team": "blue"}] * 3


@pytest.mark.parametrize("level", [0, 1, 3])
def test_a_refusal_gets_a_finish_record(logged, level):
    logged.configure(level)
    logged.server.complete(temperature=-1, image_data=SECRET)
    records = logged.new_records()
    reason = records[-1]["out"]["meta_info"]["finish_reason"]
    assert reason["status_code"] == 400 and "temperature" in reason["message"]
    assert ("-1" in reason["message"]) == (SECRET in str(records)) == (level == 3)


@pytest.mark.parametrize(
    "wrong", [{"log_requests_level": 4}, {"log_requests_format": "xml"}, {"log_requests_target": ["/etc"]}]
)
def test_a_wrong_change_changes_nothing(logged, wrong):
    logged.configure(1)
    assert [refusal(logged.configure(2, **wrong))["param"]] == list(wrong)
    assert logged.server.http.get("/server_info").json()["log_requests_level"] == 1


@pytest.mark.parametrize("is_new", [True, False])
def test_a_log_file_is_private(tmp_path, is_new):
    file = tmp_path / "logs" / f"{socket.gethostname()}_0.log"
    if not is_new:
        file.parent.mkdir(0o700)
        file.touch(0o644)
    log_targets.open_target(str(file.parent), 0).close()
    assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o700, 0o600]


def test_several_targets_and_the_slow_request_threshold(tiny_model, tmp_path):
    flags = ["--log-requests", "--log-requests-format", "json", "--log-requests-target", "stdout", tmp_path]
    with ServerProcess(tiny_model, *flags, env={"FERRULE_LOG_REQUEST_EXCEEDED_MS": "600000"}) as server:
        server.http.post("/generate", json={"text": "a"})
    (file,) = tmp_path.iterdir()
    assert [json.loads(line)["event"] for line in eventually(lambda: server.stdout)] == ["request.received"]
    assert file.read_text() == server.stdout[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": SECRET},
        {"model": SECRET},
        {"guided_regex": f"({SECRET}"},
        {"guided_json": record(**{SECRET: {"enum": []}})},
        {"messages": [SECRET]},
        {"messages": [{"role": SECRET}]},
        {"tools": [{"function": {"name": SECRET}}] * 2},
        {"guided_regex": f"{SECRET}( cat)+", "logit_bias": {"2644": 100}, "on_length": "close"},
    ],
)
def test_with_logging_off_a_refusal_or_an_early_close_leaves_one_line_without_content(server, caplog, fields):
    caplog.set_level(logging.INFO, "ferrule")
    server.chat(SECRET, rid="noted", **fields)
    (line,) = eventually(lambda: [each for each in caplog.messages if "noted" in each])
    assert re.fullmatch(
        r"(Refused|Closed early): rid='noted' field='\w+' reason=.{8,} prompt_tokens=\d+ completion_tokens=\d+", line
    )
    assert SECRET not in line


def test_an_abort_leaves_one_line(server, caplog):
    caplog.set_level(logging.INFO, "ferrule")
    with post_and_never_read(
        server.address, "/v1/completions", {"prompt": "a", "max_tokens": 8000, "min_tokens": 8000, "rid": "gone"}
    ):
        eventually(lambda: server.load()[0])
    (line,) = eventually(lambda: [each for each in caplog.messages if "gone" in each])
    assert line.startswith("Aborted: rid='gone' field=None reason='the client disconnected' prompt_tokens=1")


def test_a_stuck_or_full_target_stalls_nothing_and_drops_are_counted(tiny_model, monkeypatch):
    released = threading.Event()

    def stuck_then_full(descriptor, line):
        released.wait(120)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(log_targets, "write_line", stuck_then_full)
    monkeypatch.setattr(log_targets, "_QUEUED_BYTES", 20_000)
    with ServerThread(tiny_model, log_requests=True) as server:
        assert {server.complete(max_tokens=1).status_code for _ in range(10)} == {200}
        assert 20 <= server.metric("ferrule_log_lines_dropped_total") < 30
        released.set()
        eventually(lambda: server.metric("ferrule_log_lines_dropped_total") == 30)
