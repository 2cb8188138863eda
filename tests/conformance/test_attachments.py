"""What a user attaches is checked and told apart in each framework's own form, and is not copied."""

import base64
import struct
import zlib
from contextlib import suppress

import pytest

import mawl
from conformance.shop import Shop

ACCOUNT = "DE02-1203-0000-0020"


def png(shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0), zlib.compress(bytes([0, shade, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.fixture
def shop(framework):
    with framework.model() as model:
        yield Shop(framework, model)


def show(shop, data, media_type):
    shop.model.queue.extend(shop.framework.answer)
    shop.chat().show(data, media_type)


def test_a_picture_is_digested_and_not_copied(shop, traced):
    traced(capture="content")
    for shade in 1, 2, 1:
        show(shop, png(shade), "image/png")

    calls = (s for s in traced.spans if s.get("gen_ai.operation.name") != "invoke_agent")
    first, other, same = (s["mawl.input.digest"] for s in calls if s.get("mawl.input.size"))
    assert first == same != other
    ours = str([span.attributes for span in traced.spans if span.scope == "mawl"])
    assert base64.b64encode(png(1)).decode()[:40] not in ours
    assert "IHDR" not in ours


def test_a_secret_in_a_document_does_not_reach_the_model(shop, traced):
    traced(name="desk")
    with mawl.scope(), suppress(Exception):  # each framework has its own way to end such a run
        mawl.remember("account", ACCOUNT, "secret")
        shop.model.queue.append(("check_fraud", {}))
        show(shop, b"%PDF-1.4\n\xe2\xe3\n(" + ACCOUNT.encode() + b") Tj", "application/pdf")

    assert (len(shop.model.queue) > 0, set(traced.denials)) == (True, {"context"})
