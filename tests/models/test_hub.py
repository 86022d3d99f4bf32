"""Pretrained weights, with a cache and a hub that the tests make. Nothing else can be reached."""

import errno
import hashlib
import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import safetensors.torch
import segmentation_models_pytorch as smp
import timm
import torch
from huggingface_hub import constants, file_download

from cervai import InputError
from cervai.models.backbone import Backbone
from cervai.models.finder import FinderNetwork
from cervai.models.segmenter import Segmenter

TIMM = "test_resnet.r160_in1k"
CONFIG = timm.get_pretrained_cfg(TIMM).to_dict() | {"architecture": "test_resnet"}
LOADERS = {
    "trunk": lambda: Backbone(TIMM, 64),
    "hub": lambda: Backbone("hf-hub:lab/net", 64),
    "finder": lambda: FinderNetwork(TIMM),
    "timm encoder": lambda: Segmenter(1, encoder=f"tu-{TIMM}"),
    "smp encoder": lambda: Segmenter(1, encoder="mobilenet_v2"),
}


class Answers(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path.rpartition("/")[2], b"")
        status, code = self.server.refusal or ((200, "") if body else (404, "EntryNotFound"))
        revision = self.path.split("/")[-2]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40 if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def publish(server, network):
    state = {name: torch.full_like(value, 0.25) for name, value in network.state_dict().items()}
    server.files = {
        "config.json": json.dumps(CONFIG).encode(),
        "model.safetensors": safetensors.torch.save(state),
    }


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`attempts` lists every address that was looked up or dialled."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    server.refusal, server.attempts, server.reachable = None, [], True
    publish(server, timm.create_model(TIMM))
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def admit(address):
        server.attempts.append(address)
        if address != server.server_address or not server.reachable:
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    monkeypatch.setattr(socket.socket, "connect", lambda s, to: admit(to) or connect(s, to))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: admit(a[:2]) or look_up(*a, **k))
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The client waits between its attempts.
    monkeypatch.setenv("no_proxy", "*")
    files = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    huggingface_hub.close_session()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", LOADERS)
def test_weights_are_fetched_once_and_then_no_connection_is_opened(hub, kind):
    def seeded():
        torch.manual_seed(0)
        return LOADERS[kind]().state_dict()

    if kind == "smp encoder":
        publish(hub, smp.encoders.get_encoder("mobilenet_v2"))
    fetched = seeded()
    assert set(hub.attempts) == {hub.server_address}
    hub.attempts.clear()
    cached = seeded()
    assert not hub.attempts
    assert (next(value for value in cached.values() if value.shape[1:] == (3, 3, 3)) == 0.25).all()
    assert all(torch.equal(value, cached[name]) for name, value in fetched.items())


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, "RepoNotFound"), "no such repository"),
        ((403, "GatedRepo"), "gated.*HF_TOKEN"),
        ((403, ""), "refused access.*HF_TOKEN"),
        ((404, "EntryNotFound"), "lacks"),
        ((503, ""), "error 503"),
    ],
)
def test_a_refusal_is_named(hub, refusal, words):
    hub.refusal = refusal
    with pytest.raises(InputError, match=words):
        LOADERS["hub"]()


def test_no_connection_is_named(hub, monkeypatch):
    hub.reachable = False
    with pytest.raises(InputError, match="no connection"):
        LOADERS["trunk"]()
    hub.attempts.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        LOADERS["trunk"]()
    assert not hub.attempts


def test_a_full_disk_and_a_damaged_cache_are_named(hub, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(file_download, "http_get", fail)
        with pytest.raises(InputError, match="is full"):
            LOADERS["trunk"]()
    LOADERS["trunk"]()
    os.truncate(next(tmp_path.rglob("model.safetensors")), 100)
    with pytest.raises(InputError, match="cached file is damaged"):
        LOADERS["trunk"]()
