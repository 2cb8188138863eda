import base64
import hashlib
import json
import random

import pytest

from mawl.content import attachments, encode
from mawl.content.attachments import is_binary, opened, read

PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(3000)
NOTE = "Pay DE02-1203-0000-0020, s'il vous plaît."


def forms(data, kind):
    text = base64.b64encode(data).decode()
    return [
        data,
        bytearray(data),
        f"data:{kind};base64,{text}",
        {"data": text},
        {"data": text.encode()},
        {"base64": base64.encodebytes(data).decode()},
        {"blob": base64.urlsafe_b64encode(data).decode()},
        {"file_data": f"data:{kind};name=a;base64,{text}"},
    ]


def only(value):
    return next(iter(value.values())) if isinstance(value, dict) else value


def test_a_picture_is_one_digest_in_every_form_and_counts_at_its_size():
    readings = [read(form) for form in [*forms(PICTURE, "image/png"), base64.b64encode(PICTURE).decode()]]
    [shown] = {only(json.loads(reading.data)) for reading in readings}

    assert is_binary(shown)
    assert shown != opened(PICTURE + b"!")
    assert all(len(PICTURE) < reading.size < len(PICTURE) + 100 for reading in readings)


@pytest.mark.parametrize("form", forms(NOTE.encode(), "text/plain"))
def test_a_document_is_its_text(form):
    assert only(json.loads(read(form).data)) == NOTE


@pytest.mark.parametrize("form", forms(b"%PDF-1.4\n\xe2\xe3\n(" + NOTE.encode() + b") Tj", "application/pdf"))
def test_a_binary_document_is_searched_and_not_shown(form):
    reading = read(form)

    assert b"DE02" not in reading.data
    assert any(b"DE02-1203-0000-0020" in piece for piece in reading.searchable())


@pytest.mark.parametrize(
    "value",
    [
        {"data": "ORDER4417SHIPPED0001"},
        {"data": "d41d8cd98f00b204e9800998ecf8427e" * 2},
        {"data": "The parcel left on Monday. " * 50},
        {"metadata": "abcd" * 100},
        "data: none",
        "/9j/ is no picture",
        [1, 2.5, None, {"bytes": 12}],
    ],
)
def test_what_only_looks_like_an_attachment_is_left_as_it_is(value):
    assert read(value) == (encode(value), []) or read(value) == (encode(value), ())


def test_a_picture_is_hashed_once(monkeypatch):
    hashed, real = [], hashlib.sha256
    monkeypatch.setattr(attachments, "_digests", {})
    monkeypatch.setattr(hashlib, "sha256", lambda data: hashed.append(data) or real(data))
    for _ in range(3):
        read([{"url": f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"}])

    assert hashed == [PICTURE]
