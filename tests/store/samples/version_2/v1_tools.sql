PRAGMA application_id = 1919772020;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE agents (id INTEGER PRIMARY KEY, spec TEXT NOT NULL, state TEXT NOT NULL);
INSERT INTO "agents" VALUES(0,'{"path":"/root","thread_id":"4a67cb3e-1f4b-4981-b0c5-30b4028e2a4f","nickname":"Root","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}','{"status":"completed","answer":"Closed it.","knows_itself":true,"told_proactive":false}');
INSERT INTO "agents" VALUES(1,'{"path":"/root/agent_1","thread_id":"25d94fa1-247e-49eb-ae59-e7bf8401f3db","nickname":"Aspen","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}','{"status":"shutdown","answer":"Worked.","closed_as":"completed","wakes_after":41,"knows_itself":true,"told_proactive":false}');
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE charters (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "charters" VALUES(0,'{"system":"Sample system prompt.\n\nSample team prompt.","tools":[{"name":"exec_command","description":"Run a bash command. One still running after yield_time_ms goes on, and you get a session_id.","parameters":{"type":"object","properties":{"cmd":{"type":"string"},"workdir":{"type":"string"},"yield_time_ms":{"type":"integer","default":10000},"max_output_tokens":{"type":"integer"},"tty":{"type":"boolean"},"sandbox_permissions":{"type":"string","enum":["require_escalated","use_default"],"description":"require_escalated asks the user to run it outside the sandbox; give a justification"},"justification":{"type":"string"}},"required":["cmd"]}},{"name":"write_stdin","description":"Type into a running command (it needs tty), or with no chars wait until it prints or exits.","parameters":{"type":"object","properties":{"session_id":{"type":"integer"},"chars":{"type":"string"},"yield_time_ms":{"type":"integer"},"max_output_tokens":{"type":"integer"}},"required":["session_id"]}},{"name":"apply_patch","description":"Edit files. The patch applies whole or not at all.\n*** Begin Patch\n*** Update File: src/app.py\n@@ def main():\n unchanged line\n-old line\n+new line\n*** Add File: notes.txt\n+every line starts with a plus\n*** Delete File: old.txt\n*** End Patch\nGive about three unchanged lines around each change. `@@` opens a hunk and may quote an earlier line to narrow the place. `*** Move to: PATH` after Update File renames.","parameters":{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}},{"name":"view_image","description":"Look at an image file.","parameters":{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}},{"name":"exec","description":"Run async JavaScript, to make many calls and read only the outcome. It has no files or network, but: `await tools.NAME(args)` for each of your tools (exec_command gives {output, exit_code, session_id}); `await agent(message, options)` spawns a sub-agent with spawn_agent''s options and returns its answer, parsed if there is an output_schema; `text(value)` prints; `store(key, value)` and `load(key)` last between scripts. Promise.all runs things at once.","parameters":{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}},{"name":"spawn_agent","description":"Start a sub-agent on a task, given as message or as items. Returns its agent_id at once.","parameters":{"type":"object","properties":{"message":{"type":"string"},"items":{"type":"array","items":{"$ref":"#/$defs/TextItem"}},"agent_type":{"type":"string","description":"- default: like you\n- explorer: read-only, answers questions about the code\n- worker: makes and tests a change in the files you assign"},"fork_context":{"description":"Let it inherit your dialogue","type":"boolean"},"model":{"type":"string"},"reasoning_effort":{"type":"string","enum":["high","low","max","medium","minimal","none","ultra","xhigh"]}},"required":[],"$defs":{"TextItem":{"title":"TextItem","type":"object","properties":{"type":{"enum":["text"]},"text":{"type":"string"}},"required":["type","text"]}}}},{"name":"send_input","description":"Give an agent more input, which starts a turn if it is idle. With interrupt, its turn is stopped first.","parameters":{"type":"object","properties":{"target":{"type":"string"},"message":{"type":"string"},"items":{"type":"array","items":{"$ref":"#/$defs/TextItem"}},"interrupt":{"type":"boolean"}},"required":["target"],"$defs":{"TextItem":{"title":"TextItem","type":"object","properties":{"type":{"enum":["text"]},"text":{"type":"string"}},"required":["type","text"]}}}},{"name":"wait_agent","description":"Sleep, at no cost, until any of the targets has finished. Leave timeout_ms out unless you have a deadline.","parameters":{"type":"object","properties":{"targets":{"type":"array","items":{"type":"string"},"minItems":1},"timeout_ms":{"type":"integer","exclusiveMinimum":0}},"required":["targets"]}},{"name":"close_agent","description":"Stop an agent and its descendants, and close it.","parameters":{"type":"object","properties":{"target":{"type":"string"}},"required":["target"]}},{"name":"resume_agent","description":"Open a closed agent again, so that it can take input.","parameters":{"type":"object","properties":{"id":{"type":"string"}},"required":["id"]}}]}');
CREATE TABLE events (seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL);
INSERT INTO "events" VALUES(1,'/root','{"type":"agent_created","agent":"/root","seq":1,"at":1799519852.951,"spec":{"path":"/root","thread_id":"4a67cb3e-1f4b-4981-b0c5-30b4028e2a4f","nickname":"Root","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}}');
INSERT INTO "events" VALUES(2,'/root','{"type":"team_opened","agent":"/root","seq":2,"at":1799519852.951,"team_id":"4a67cb3e-1f4b-4981-b0c5-30b4028e2a4f","directory":"/sample-project","proactive":false,"budget_tokens":null,"budget_usd":null}');
INSERT INTO "events" VALUES(3,'/root','{"type":"message_queued","agent":"/root","seq":3,"at":1799519852.953,"item":{"kind":"user","text":"First question."},"report":"","call_id":null}');
INSERT INTO "events" VALUES(4,'/root','{"type":"turn_queued","agent":"/root","seq":4,"at":1799519852.953}');
INSERT INTO "events" VALUES(5,'/root','{"type":"turn_started","agent":"/root","seq":5,"at":1799519852.953}');
INSERT INTO "events" VALUES(6,'/root','{"type":"messages_read","agent":"/root","seq":6,"at":1799519852.954,"messages":[3]}');
INSERT INTO "events" VALUES(7,'/root','{"type":"noted","agent":"/root","seq":7,"at":1799519852.954,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(8,'/root','{"type":"noted","agent":"/root","seq":8,"at":1799519852.954,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root, and you answer to the user.","topic":"identity"}}');
INSERT INTO "events" VALUES(9,'/root','{"type":"activity_changed","agent":"/root","seq":9,"at":1799519852.954,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(10,'/root','{"type":"replied","agent":"/root","seq":10,"at":1799519852.959,"item":{"kind":"reply","calls":[{"id":"call_39","name":"spawn_agent","arguments":"{\"message\": \"work\"}"}]},"model":"custom:model","usage":{"input_tokens":71,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":20,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(11,'/root','{"type":"messages_shown","agent":"/root","seq":11,"at":1799519852.959,"messages":[3]}');
INSERT INTO "events" VALUES(12,'/root','{"type":"tool_started","agent":"/root","seq":12,"at":1799519852.959,"call":{"id":"call_39","name":"spawn_agent","arguments":"{\"message\": \"work\"}"},"nested":false}');
INSERT INTO "events" VALUES(13,'/root/agent_1','{"type":"agent_created","agent":"/root/agent_1","seq":13,"at":1799519852.959,"spec":{"path":"/root/agent_1","thread_id":"25d94fa1-247e-49eb-ae59-e7bf8401f3db","nickname":"Aspen","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}}');
INSERT INTO "events" VALUES(14,'/root/agent_1','{"type":"sub_agent_activity","agent":"/root/agent_1","seq":14,"at":1799519852.959,"kind":"started","thread_id":"25d94fa1-247e-49eb-ae59-e7bf8401f3db"}');
INSERT INTO "events" VALUES(15,'/root/agent_1','{"type":"message_queued","agent":"/root/agent_1","seq":15,"at":1799519852.959,"item":{"kind":"mail","type":"NEW_TASK","sender":"/root","recipient":"/root/agent_1","text":"work"},"report":"","call_id":"call_39"}');
INSERT INTO "events" VALUES(16,'/root/agent_1','{"type":"turn_queued","agent":"/root/agent_1","seq":16,"at":1799519852.959}');
INSERT INTO "events" VALUES(17,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":17,"at":1799519852.959,"tool":"spawn_agent","status":"completed","sender":"/root","receivers":["/root/agent_1"],"prompt":"work","agents_states":{"/root/agent_1":"pending_init"}}');
INSERT INTO "events" VALUES(18,'/root','{"type":"tool_finished","agent":"/root","seq":18,"at":1799519852.959,"item":{"kind":"result","call_id":"call_39","text":"{\"agent_id\":\"25d94fa1-247e-49eb-ae59-e7bf8401f3db\",\"nickname\":\"Aspen\"}"},"tool":"spawn_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(19,'/root','{"type":"activity_changed","agent":"/root","seq":19,"at":1799519852.959,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(20,'/root/agent_1','{"type":"turn_started","agent":"/root/agent_1","seq":20,"at":1799519852.96}');
INSERT INTO "events" VALUES(21,'/root/agent_1','{"type":"messages_read","agent":"/root/agent_1","seq":21,"at":1799519852.96,"messages":[15]}');
INSERT INTO "events" VALUES(22,'/root/agent_1','{"type":"noted","agent":"/root/agent_1","seq":22,"at":1799519852.96,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(23,'/root/agent_1','{"type":"noted","agent":"/root/agent_1","seq":23,"at":1799519852.96,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root/agent_1, a sub-agent of /root. Anything before your NEW_TASK is background, not your job. Do that task yourself unless it says to delegate. Only your final answer reaches /root, so make it complete.","topic":"identity"}}');
INSERT INTO "events" VALUES(24,'/root/agent_1','{"type":"activity_changed","agent":"/root/agent_1","seq":24,"at":1799519852.96,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(25,'/root','{"type":"replied","agent":"/root","seq":25,"at":1799519852.961,"item":{"kind":"reply","calls":[{"id":"call_40","name":"wait_agent","arguments":"{\"targets\": [\"25d94fa1-247e-49eb-ae59-e7bf8401f3db\"]}"}]},"model":"custom:model","usage":{"input_tokens":114,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":29,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(26,'/root','{"type":"tool_started","agent":"/root","seq":26,"at":1799519852.961,"call":{"id":"call_40","name":"wait_agent","arguments":"{\"targets\": [\"25d94fa1-247e-49eb-ae59-e7bf8401f3db\"]}"},"nested":false}');
INSERT INTO "events" VALUES(27,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":27,"at":1799519852.961,"tool":"wait_agent","status":"in_progress","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(28,'/root','{"type":"activity_changed","agent":"/root","seq":28,"at":1799519852.961,"activity":"waiting","detail":""}');
INSERT INTO "events" VALUES(29,'/root/agent_1','{"type":"replied","agent":"/root/agent_1","seq":29,"at":1799519852.962,"item":{"kind":"reply","text":"Worked."},"model":"custom:model","usage":{"input_tokens":128,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(30,'/root/agent_1','{"type":"messages_shown","agent":"/root/agent_1","seq":30,"at":1799519852.962,"messages":[15]}');
INSERT INTO "events" VALUES(31,'/root/agent_1','{"type":"turn_ended","agent":"/root/agent_1","seq":31,"at":1799519852.962,"status":"completed","text":"Worked."}');
INSERT INTO "events" VALUES(32,'/root/agent_1','{"type":"sub_agent_activity","agent":"/root/agent_1","seq":32,"at":1799519852.962,"kind":"completed","thread_id":"25d94fa1-247e-49eb-ae59-e7bf8401f3db"}');
INSERT INTO "events" VALUES(33,'/root','{"type":"message_queued","agent":"/root","seq":33,"at":1799519852.962,"item":{"kind":"note","text":"<subagent_notification>\n{\"agent_path\":\"25d94fa1-247e-49eb-ae59-e7bf8401f3db\",\"status\":{\"completed\":\"Worked.\"}}\n</subagent_notification>","topic":"notification"},"report":"/root/agent_1: no tool calls; no file changes seen","call_id":null}');
INSERT INTO "events" VALUES(34,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":34,"at":1799519852.962,"tool":"wait_agent","status":"completed","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(35,'/root','{"type":"tool_finished","agent":"/root","seq":35,"at":1799519852.964,"item":{"kind":"result","call_id":"call_40","text":"{\"status\":{\"25d94fa1-247e-49eb-ae59-e7bf8401f3db\":{\"completed\":\"Worked.\"}},\"timed_out\":false}"},"tool":"wait_agent","nested":false,"diff":"","details":{"kind":"wait","timed_out":false}}');
INSERT INTO "events" VALUES(36,'/root','{"type":"messages_read","agent":"/root","seq":36,"at":1799519852.964,"messages":[33]}');
INSERT INTO "events" VALUES(37,'/root','{"type":"noted","agent":"/root","seq":37,"at":1799519852.964,"item":{"kind":"note","text":"/root/agent_1: no tool calls; no file changes seen"}}');
INSERT INTO "events" VALUES(38,'/root','{"type":"activity_changed","agent":"/root","seq":38,"at":1799519852.964,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(39,'/root','{"type":"replied","agent":"/root","seq":39,"at":1799519852.965,"item":{"kind":"reply","calls":[{"id":"call_41","name":"close_agent","arguments":"{\"target\": \"25d94fa1-247e-49eb-ae59-e7bf8401f3db\"}"}]},"model":"custom:model","usage":{"input_tokens":229,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":28,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(40,'/root','{"type":"messages_shown","agent":"/root","seq":40,"at":1799519852.965,"messages":[33]}');
INSERT INTO "events" VALUES(41,'/root','{"type":"tool_started","agent":"/root","seq":41,"at":1799519852.965,"call":{"id":"call_41","name":"close_agent","arguments":"{\"target\": \"25d94fa1-247e-49eb-ae59-e7bf8401f3db\"}"},"nested":false}');
INSERT INTO "events" VALUES(42,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":42,"at":1799519852.97,"tool":"interrupt_agent","status":"completed","sender":"/root","receivers":["/root/agent_1"],"prompt":null,"agents_states":{"/root/agent_1":"completed"}}');
INSERT INTO "events" VALUES(43,'/root/agent_1','{"type":"turn_ended","agent":"/root/agent_1","seq":43,"at":1799519852.97,"status":"shutdown","text":"Worked."}');
INSERT INTO "events" VALUES(44,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":44,"at":1799519852.971,"tool":"close_agent","status":"completed","sender":"/root","receivers":["/root/agent_1"],"prompt":null,"agents_states":{"/root/agent_1":"shutdown"}}');
INSERT INTO "events" VALUES(45,'/root','{"type":"tool_finished","agent":"/root","seq":45,"at":1799519852.971,"item":{"kind":"result","call_id":"call_41","text":"{\"previous_status\":{\"completed\":\"Worked.\"}}"},"tool":"close_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(46,'/root','{"type":"activity_changed","agent":"/root","seq":46,"at":1799519852.971,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(47,'/root','{"type":"replied","agent":"/root","seq":47,"at":1799519852.971,"item":{"kind":"reply","text":"Closed it."},"model":"custom:model","usage":{"input_tokens":273,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":6,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(48,'/root','{"type":"turn_ended","agent":"/root","seq":48,"at":1799519852.972,"status":"completed","text":"Closed it."}');
INSERT INTO "events" VALUES(49,'/root','{"type":"run_ended","agent":"/root","seq":49,"at":1799519852.972,"suspended":null,"cost_usd":null}');
CREATE TABLE file_changes (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL,
    old TEXT NOT NULL,
    new TEXT NOT NULL,
    how TEXT NOT NULL,
    agents TEXT NOT NULL,
    at REAL NOT NULL,
    reverted INTEGER NOT NULL DEFAULT 0,
    renamed_from BLOB
);
CREATE TABLE file_contents (version TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE file_heads (path BLOB PRIMARY KEY, version TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE file_journal (path BLOB NOT NULL, old TEXT NOT NULL, new TEXT NOT NULL, floor BLOB NOT NULL);
CREATE TABLE file_views (
    agent TEXT NOT NULL, path BLOB NOT NULL, seen INTEGER NOT NULL, told INTEGER NOT NULL, PRIMARY KEY (agent, path)
) WITHOUT ROWID;
CREATE TABLE file_workers (agent TEXT PRIMARY KEY, directory BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE histories (
    agent INTEGER NOT NULL REFERENCES agents,
    position INTEGER NOT NULL,
    event INTEGER NOT NULL REFERENCES events,
    is_checkpoint INTEGER NOT NULL,
    PRIMARY KEY (agent, position)
) WITHOUT ROWID;
INSERT INTO "histories" VALUES(0,0,3,0);
INSERT INTO "histories" VALUES(0,1,7,0);
INSERT INTO "histories" VALUES(0,2,8,0);
INSERT INTO "histories" VALUES(0,3,10,0);
INSERT INTO "histories" VALUES(0,4,18,0);
INSERT INTO "histories" VALUES(0,5,25,0);
INSERT INTO "histories" VALUES(0,6,35,0);
INSERT INTO "histories" VALUES(0,7,33,0);
INSERT INTO "histories" VALUES(0,8,37,0);
INSERT INTO "histories" VALUES(0,9,39,0);
INSERT INTO "histories" VALUES(0,10,45,0);
INSERT INTO "histories" VALUES(0,11,47,0);
INSERT INTO "histories" VALUES(1,0,15,0);
INSERT INTO "histories" VALUES(1,1,22,0);
INSERT INTO "histories" VALUES(1,2,23,0);
INSERT INTO "histories" VALUES(1,3,29,0);
CREATE TABLE mail (
    event INTEGER PRIMARY KEY REFERENCES events,
    recipient INTEGER NOT NULL REFERENCES agents,
    urgency TEXT NOT NULL,
    asker TEXT
);
CREATE TABLE rewound_events (
    seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, rewind_seq INTEGER NOT NULL
);
CREATE TABLE script_values (
    agent INTEGER NOT NULL REFERENCES agents,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (agent, key)
);
CREATE TABLE snapshot_rows (
    id INTEGER PRIMARY KEY, table_name TEXT NOT NULL, data BLOB NOT NULL, added_seq INTEGER NOT NULL,
    removed_seq INTEGER
);
INSERT INTO "snapshot_rows" VALUES(1,'agents',X'9300DA01087B2270617468223A222F726F6F74222C227468726561645F6964223A2234613637636233652D316634622D343938312D623063352D333062343032386532613466222C226E69636B6E616D65223A22526F6F74222C22726F6C65223A2264656661756C74222C226D6F64656C223A22637573746F6D3A6D6F64656C222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C227065726D697373696F6E73223A7B226D6F6465223A22776F726B73706163652D7772697465222C227772697461626C655F726F6F7473223A5B5D2C226E6574776F726B223A66616C73652C226D61795F657363616C617465223A747275657D2C2263686172746572223A307DA27B7D',3,NULL);
INSERT INTO "snapshot_rows" VALUES(2,'team',X'9201DA01107B226964223A2234613637636233652D316634622D343938312D623063352D333062343032386532613466222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C22746F6F6C5F736574223A227631222C2270726F616374697665223A66616C73652C22696E737472756374696F6E73223A6E756C6C2C227265717565737473223A302C22737061776E73223A302C227573616765223A7B22696E7075745F746F6B656E73223A302C226361636865645F746F6B656E73223A302C2263616368655F77726974655F746F6B656E73223A302C226F75747075745F746F6B656E73223A302C22726561736F6E696E675F746F6B656E73223A307D2C226C696D697473223A7B7D7D',3,NULL);
CREATE TABLE snapshots (seq INTEGER PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "snapshots" VALUES(3,'{"seq":3,"last_seq":2,"last_change_id":0,"reverted_change_ids":[],"revert_change_ids":[]}');
CREATE TABLE team (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL);
INSERT INTO "team" VALUES(1,'{"id":"4a67cb3e-1f4b-4981-b0c5-30b4028e2a4f","directory":"/sample-project","tool_set":"v1","proactive":false,"instructions":null,"requests":5,"spawns":1,"usage":{"input_tokens":815,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":88,"reasoning_tokens":0},"limits":{}}');
CREATE TABLE thread_spawn_edges (
    parent_thread_id TEXT NOT NULL,
    child_thread_id TEXT PRIMARY KEY,
    status TEXT NOT NULL CHECK (status IN ('open', 'closed'))
) WITHOUT ROWID;
INSERT INTO "thread_spawn_edges" VALUES('4a67cb3e-1f4b-4981-b0c5-30b4028e2a4f','25d94fa1-247e-49eb-ae59-e7bf8401f3db','closed');
CREATE TABLE worktrees (agent TEXT PRIMARY KEY, record BLOB NOT NULL);
COMMIT;
