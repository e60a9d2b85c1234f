"""httpStream."""

import asyncio
import logging
import socket

import httpx
import pytest
from fastapi import FastAPI

from streamflow import StreamingContext
from streamflow.checkpoint import MemoryStore
from tests.helpers import client, collected, flat

HTTP = {"trust_env": False, "verify": False}  # loading certificates would block the loop


async def post(stream, body, kind="text/plain", path="", **headers):
    async with httpx.AsyncClient(**HTTP) as http:
        url = f"http://127.0.0.1:{stream.port}/{path}"
        return await http.post(url, content=body, headers={"content-type": kind, **headers})


@pytest.mark.parametrize(
    ("body", "kind", "records"),
    [
        ("\ufeffé\r\n\nb".encode(), "text/plain", ["é", "", "b"]),
        ("é\n".encode("latin-1"), "text/plain; charset=ISO-8859-1", ["é"]),
        (b"a=1&b=2", "application/x-www-form-urlencoded", ["a=1&b=2"]),
        (b"", "text/plain", []),
        (b'{\n"a": 1}', "Application/JSON; charset=utf-8", [{"a": 1}]),
        (b"[1, [2]]", "application/json", [1, [2]]),
        (b"[1]\n\n2\n" * 5000, "application/x-ndjson", [[1], 2] * 5000),
    ],
    ids=range(7),
)
async def test_a_body_becomes_records_that_are_safe_before_the_answer(ssc, body, kind, records):
    ssc.checkpoint(store := MemoryStore())
    batches = collected(events := ssc.httpStream(0))
    async with ssc:
        answer = await post(events, body, kind)
        assert any(name.startswith("log/") for name in store.blobs) == bool(records)
    assert (answer.status_code, answer.json()) == (200, {"accepted": len(records)})
    assert flat(batches) == records


@pytest.mark.parametrize(
    ("body", "kind", "headers", "status", "reason"),
    [
        (b"1\n2", "application/json", {}, 400, "x-ndjson"),
        (b"1\nx", "application/x-ndjson", {}, 400, "line 2"),
        (b"ok\n\xff", "text/plain", {}, 400, "not text"),
        (b"x" * 101, "text/plain", {}, 413, "over 100 bytes"),
        (b"x", "text/plain", {"content-encoding": "gzip"}, 415, "Content-Encoding"),
        (b"x", "multipart/form-data; boundary=x", {}, 415, "not as a form"),
        (b"x", "text/plain", {"origin": "http://example.com"}, 403, "token"),
    ],
)
async def test_nothing_of_a_bad_request_is_accepted(ssc, body, kind, headers, status, reason):
    batches = collected(events := ssc.httpStream(0, maxBodyBytes=100))
    async with ssc:
        answer = await post(events, body, kind, **headers)
    assert (answer.status_code, flat(batches)) == (status, [])
    assert reason in answer.json()["error"]


async def test_a_body_without_a_length_is_cut_off_at_the_limit(ssc):
    collected(events := ssc.httpStream(0, maxBodyBytes=100))
    async with ssc, client(events.port) as writer:
        reader = writer._reader
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
        writer.write(b"fffff\r\n" + bytes(200))
        assert (await reader.readline()).startswith(b"HTTP/1.1 413")


async def test_a_full_job_answers_503_and_keeps_nothing_of_that_request(clock):
    ssc = StreamingContext(clock=clock, maxBatchRecords=1)
    batches = collected(events := ssc.httpStream(0, timeout=0))
    async with ssc:
        answers = [await post(events, body) for body in (b"a\nb", b"c")]
    assert [answer.status_code for answer in answers] == [200, 503]
    assert (answers[1].headers["retry-after"], flat(batches)) == ("1", ["a", "b"])


async def test_a_token(ssc):
    with pytest.raises(ValueError, match="pass a token="):
        ssc.httpStream(8080, "0.0.0.0")
    batches = collected(events := ssc.httpStream(0, token="s3cret"))
    async with ssc:
        answers = [
            await post(events, b"none"),
            await post(events, b"wrong", authorization="Bearer guess"),
            await post(events, b"header", authorization="Bearer s3cret"),
            await post(events, b"query", path="?token=s3cret"),
        ]
    assert [answer.status_code for answer in answers] == [401, 401, 200, 200]
    assert flat(batches) == ["header", "query"]


async def test_the_server_logs_no_token_and_leaves_the_hosts_logging_alone(ssc, caplog):
    collected(events := ssc.httpStream(0, token="s3cret"))
    with caplog.at_level(logging.INFO, "uvicorn.access"):
        async with ssc:
            await post(events, b"a", path="?token=s3cret")
        assert logging.getLogger("uvicorn.access").propagate
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(("host", "status"), [("test", 200), ("192.0.2.1", 403)])
async def test_it_can_be_mounted(ssc, host, status):
    app, batches = FastAPI(), collected(events := ssc.httpStream(None))
    app.mount("/events", events.app)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), **HTTP) as http:
        url = f"http://{host}/events/"  # the transport calls the app, and opens no socket
        async with ssc:
            assert (await http.post(url, json={"a": 1})).status_code == status
            assert (await http.get(url)).status_code in (405, 403)
        assert (await http.post(url, json=2)).status_code in (503, 403)
    assert flat(batches) == [{"a": 1}] * (status == 200)


async def test_the_port_is_free_again_after_a_stop(ssc):
    collected(events := ssc.httpStream(0))
    async with ssc:
        pass
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", events.port)


async def test_answers_are_sent_without_delay(ssc):
    collected(posts := ssc.httpStream(0))
    async with ssc:
        (server,) = posts._server._server.servers
        assert server.sockets[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
