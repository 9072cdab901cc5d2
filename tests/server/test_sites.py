import pytest

from ferrule.core.settings import ServerSettings
from tests.support import ServerThread, refusal

BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0", "Accept-Language": "en"}
PAGE = "http://page.example"
OF_THE_PAGE = [{"Origin": PAGE}, {"Origin": PAGE, "Host": "page.example"}, BROWSER | {"Host": "page.example"}]


@pytest.fixture(scope="module")
def local(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def replies(server, headers):
    body = '{"prompt": "a", "max_tokens": 1}'
    return [
        server.http.get("/server_info", headers=headers),
        server.http.post("/v1/completions", content=body, headers=headers),
    ]


@pytest.mark.parametrize(
    "headers",
    [
        *OF_THE_PAGE,
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "http://localhost.page.example", "Host": "localhost.page.example"},
        {"Origin": "http://[", "Host": "["},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-origin", "Host": "page.example"},
    ],
)
def test_another_sites_page_is_refused(local, headers):
    for reply in replies(local, headers):
        assert "--allowed-origins" in refusal(reply, 403)["message"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "api.example", "X-Forwarded-For": "203.0.113.9"},
        {"Host": "api.example", "User-Agent": "node", "Accept-Language": "*", "Sec-Fetch-Mode": "cors"},
        {"Host": "api.example", "User-Agent": "Mozilla/5.0 (Windows NT 10.0) PowerShell/7.5.0"},
        *(BROWSER | {"Host": host, "Origin": f"http://{host}"} for host in ("localhost:9", "127.0.0.1:9", "[::1]:9")),
    ],
)
def test_programs_and_the_playground_are_served(local, headers):
    assert [reply.status_code for reply in replies(local, headers)] == [200, 200]


def test_a_link_may_lead_to_the_playground(local):
    assert (
        local.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).status_code == 200
    )


@pytest.mark.parametrize("given", [{"allowed_origins": [PAGE]}, {"allowed_origins": ["*"]}, {"api_key": ["key"]}])
def test_a_site_can_be_allowed(tiny_model, given):
    with ServerThread(tiny_model, ServerSettings(**given)) as server:
        server.http.headers["Authorization"] = "Bearer key"
        assert {reply.status_code for headers in OF_THE_PAGE for reply in replies(server, headers)} == {200}
