import json

from ramet.api.team_lookup import TeamDirectory
from ramet.mcp_server.host_binding import HostBinding, save_binding


def test_binding_is_stored_with_released_keys_and_overwrites_longer_content(tmp_path):
    team_directory = TeamDirectory(tmp_path)
    save_binding(team_directory, HostBinding("host:editor", host_pid=1_000_000, delivered_seq=1_000_000))
    save_binding(team_directory, HostBinding("host:editor", host_pid=7, delivered_seq=8))
    assert json.loads((tmp_path / "host.json").read_text()) == {"name": "host:editor", "pid": 7, "delivered": 8}
