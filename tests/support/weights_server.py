"""A loopback server of model files, and pretrained models whose files it serves."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, field, replace

from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import ArchiveMember, UrlFile


@dataclass
class WeightsServer:
    """Answers each request for a name with its next queued status, then with its content or 404."""

    url: str = ""
    contents: dict = field(default_factory=dict)
    queued_statuses: dict = field(default_factory=dict)
    requested_names: list = field(default_factory=list)

    def respond(self, request):
        name = request.path.removeprefix("/")
        self.requested_names.append(name)
        if self.queued_statuses.get(name):
            request.send(b"", self.queued_statuses[name].pop(0))
        elif name in self.contents:
            request.send(self.contents[name])
        else:
            request.send(b"", 404)

    def add_file(self, name, content=None, *, is_available=True):
        """Return a `UrlFile` on this server. Its content defaults to `make_content(name)`."""
        content = content or make_content(name)
        if is_available:
            self.contents[name] = content
        return UrlFile(name, len(content), hashlib.sha256(content).hexdigest(), self.url)

    def add_archive(self, name, member_paths, *, is_available=True):
        """Return the members of a zip file on this server."""
        archive = self.add_file(name, make_archive(member_paths), is_available=is_available)
        members = []
        for path in member_paths:
            content = make_content(path)
            members.append(ArchiveMember(path, len(content), hashlib.sha256(content).hexdigest(), archive))
        return members


def make_content(name):
    """Return about 200 kB that are specific to `name`."""
    return hashlib.shake_256(name.encode()).digest(200_000)


def make_archive(member_paths):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in member_paths:
            archive.writestr(zipfile.ZipInfo(path), make_content(path))
    return buffer.getvalue()


def register_model(monkeypatch, name, weights, *, template="yunet", **changes):
    """Add a pretrained model that is like `template`, with one file."""
    spec = replace(MODEL_SPECS[template], name=name, weights={"network": weights}, **changes)
    monkeypatch.setitem(MODEL_SPECS, name, spec)
    return spec
