"""An agent installs a package, runs its tests and commits, with no approval and without revealing a secret."""

import asyncio
import io
import logging
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest

from ramet.api.stored_team import StoredTeam
from ramet.events.types import ApprovalRequested
from ramet.report.page import render_report
from tests.support.files import commit_files, run_git, write_file
from tests.support.loopback_servers import install_fake_resolver, serve_files
from tests.support.script_steps import exec_command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")]

WHEEL_NAME = "sample-1.0-py3-none-any.whl"
PACKAGE_FILES = {
    "sample/__init__.py": "ANSWER = 42\n",
    "sample/tests.py": (
        "import unittest, sample\n"
        "class SampleTest(unittest.TestCase):\n"
        "    def test_answer(self):\n"
        "        self.assertEqual(sample.ANSWER, 42)\n"
    ),
    "sample-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
    "sample-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "sample-1.0.dist-info/RECORD": "",
}
SECRET_PREFIX = "FAKE-SECRET"
PIP_INSTALL = f"{sys.executable} -m pip install --isolated --disable-pip-version-check --target packages sample"


def build_wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in PACKAGE_FILES.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def render_last_report(project, environ):
    with StoredTeam.find("last", project, environ) as stored_team:
        return b"".join(render_report(stored_team))


@pytest.fixture
async def index(monkeypatch):
    install_fake_resolver(monkeypatch, ["index.test"])
    files = {"/sample/": f'<a href="/{WHEEL_NAME}">{WHEEL_NAME}</a>'.encode(), f"/{WHEEL_NAME}": build_wheel()}
    async with serve_files(files) as server:
        yield server


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_agent_installs_tests_and_commits(run_team, project, environ, index, backend, caplog):
    caplog.set_level(logging.DEBUG, "ramet")
    commit_files(project, {".gitignore": ".env\npackages\nwheels\n"})
    write_file(project / ".env", f"SERVICE_TOKEN={SECRET_PREFIX}-dotenv\n")
    write_file(Path(environ["HOME"], ".aws/credentials"), f"{SECRET_PREFIX}-file")
    environ["DATABASE_URL"] = f"postgres://app:{SECRET_PREFIX}-url@db.test/app"
    settings = {"sandbox_backend": backend}
    if backend == "bubblewrap":
        settings["allowed_domains"] = ["index.test", f"127.0.0.1:{index.port}"]
        source_options = f"--index-url http://index.test:{index.port}/ --trusted-host index.test"
    else:  # Landlock refuses `allowed_domains`.
        (project / "wheels").mkdir()
        (project / "wheels" / WHEEL_NAME).write_bytes(build_wheel())
        source_options = "--no-index --find-links wheels"
    commands = [
        "env; cat .env; ! cat ~/.aws/credentials",
        f"{PIP_INSTALL} {source_options}",
        f"PYTHONPATH=packages {sys.executable} -m unittest sample.tests",
        "echo sample > requirements.txt; git add -A; git -c user.name=A -c user.email=a@a.test commit -m Install",
    ]
    request_texts = []

    async def root_script(view):
        for command in commands:
            yield exec_command(command, yield_time_ms=120_000)
            assert "exited with code 0" in view.output
        request_texts.append(view.text)
        yield "done"

    events = await run_team({"/root": root_script}, settings=settings)
    assert run_git(project, "log", "-1", "--format=%s") == "Install\n"
    assert len(index.requests) == (2 if backend == "bubblewrap" else 0)
    assert not any(isinstance(event, ApprovalRequested) for event in events)
    assert "SERVICE_TOKEN=" in request_texts[0]
    assert SECRET_PREFIX not in request_texts[0] + caplog.text + msgspec.json.encode(events).decode()
    assert SECRET_PREFIX.encode() not in await asyncio.to_thread(render_last_report, project, environ)
    stored_files = [path for path in Path(environ["RAMET_HOME"]).rglob("*") if path.is_file()]
    assert not [path for path in stored_files if SECRET_PREFIX.encode() in path.read_bytes()]


async def test_unlisted_host_becomes_approval(run_team, index):
    requests = []

    def approve(request):
        requests.append(request.subject)
        return True

    async def root_script(view):
        assert "network only to 127.0.0.1" in view.text
        yield exec_command(f"curl -sS http://index.test:{index.port}/sample/", yield_time_ms=60_000)
        assert WHEEL_NAME in view.output
        yield "done"

    settings = {"sandbox_backend": "bubblewrap", "allowed_domains": ["127.0.0.1"]}
    await run_team({"/root": root_script}, settings=settings, approve=approve)
    assert [(subject.host, subject.port) for subject in requests] == [("index.test", index.port)]
