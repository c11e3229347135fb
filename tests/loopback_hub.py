"""A Hub on the loopback interface, for the real `huggingface_hub` client.

It serves the routes that the client uses to create a repository, commit to it by Git LFS and download from it.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

TOKEN = "made-up-token"
NAME = r"([\w.-]+/[\w.-]+)"


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=dict)
    head: str = ""

    def __post_init__(self):
        self.commit({".gitattributes": b""})

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        self.head = hashlib.sha1(f"{self.head} {files}".encode()).hexdigest()
        self.commits[self.head] = dict(files)
        return self.head


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path))
        self.trusted = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, content, headers = self.routed(hub, path)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def routed(self, hub, path):
        if self.command == "PUT":
            hub.blobs[path.removeprefix("/blobs/")] = self.body
            return 200, b"", {}
        if self.command == "POST" and not self.trusted:
            return 401, {"error": "Invalid username or password."}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            asked = json.loads(self.body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.repositories else 200
            hub.repositories.setdefault(
                name, Repository(bool(asked.get("private") or asked.get("visibility") == "private"))
            )
            return status, {"url": f"{hub.url}/{name}"}, {}
        routes = {
            rf"/api/models/{NAME}/preupload/main": self.preupload,
            rf"/api/models/{NAME}/commit/main": self.commit,
            rf"/api/models/{NAME}(?:/revision/main)?": self.info,
            rf"/{NAME}\.git/info/lfs/objects/batch": self.batch,
            rf"/{NAME}/resolve/([^/]+)/(.+)": self.resolve,
        }
        for pattern, route in routes.items():
            if found := re.fullmatch(pattern, path):
                repository = hub.repositories.get(found[1])
                if repository is None or (repository.private and not self.trusted):
                    return 401, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
                return route(repository, *found.groups())
        return 404, {"error": "No such route"}, {}

    def info(self, repository, name):
        siblings = [{"rfilename": file} for file in repository.files]
        return 200, {"id": name, "sha": repository.head, "private": repository.private, "siblings": siblings}, {}

    def preupload(self, *_):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return 200, {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}, {}

    def batch(self, *_):
        objects = [
            each | {"actions": {"upload": {"href": f"{self.server.url}/blobs/{each['oid']}"}}}
            for each in json.loads(self.body)["objects"]
        ]
        return 200, {"transfer": "basic", "objects": objects}, {}

    def commit(self, repository, name):
        files = dict(repository.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "deletedFile":
                del files[value["path"]]
            elif key != "header":
                lfs = key == "lfsFile"
                files[value["path"]] = self.server.blobs[value["oid"]] if lfs else base64.b64decode(value["content"])
        commit = repository.commit(files)
        return 200, {"commitOid": commit, "commitUrl": f"{self.server.url}/{name}/commit/{commit}"}, {}

    def resolve(self, repository, _, revision, file):
        commit = repository.head if revision == "main" else revision
        if commit not in repository.commits:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        if (content := repository.commits[commit].get(file)) is None:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        return 200, content, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}


def use_hub(url, cache, assign=setattr):
    """Point this process's client at a server."""
    settings = {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(cache),
        "HF_TOKEN_PATH": str(cache / "token"),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in settings.items():
        assign(constants, name, value)


@contextmanager
def serving(cache):
    """Yield the server, with the client pointed at it, logged in, and with an empty cache."""
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    hub.url, hub.repositories, hub.blobs, hub.requests = f"http://127.0.0.1:{hub.server_port}", {}, {}, []
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    with hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_TOKEN", TOKEN)
        use_hub(hub.url, cache, patch.setattr)
        try:
            yield hub
        finally:
            hub.shutdown()


def holding(hub, name, files, private=False):
    """Put files in a repository, and return the commit."""
    return hub.repositories.setdefault(name, Repository(private)).commit(files)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}
