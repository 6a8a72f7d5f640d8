PRAGMA application_id = 1919772020;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE agents (id INTEGER PRIMARY KEY, spec TEXT NOT NULL, state TEXT NOT NULL);
INSERT INTO "agents" VALUES(0,'{"path":"/root","thread_id":"62f276d8-bb18-4f19-8fe5-027f9b951a67","nickname":"Root","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}','{"status":"running","turn":{"queued_at":1799519848.1229348,"started":true,"has_read":true,"request_count":5,"calls":10},"askers":["user"],"instructions":3,"knows_itself":true,"told_proactive":false}');
INSERT INTO "agents" VALUES(1,'{"path":"/root/before","thread_id":"5710799f-cf64-4ada-a71f-04f1b960d839","nickname":"Aspen","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0,"fork":{"turns":"all","length":8}}','{"status":"completed","answer":"Looked.","instructions":3,"knows_itself":true,"told_proactive":false}');
INSERT INTO "agents" VALUES(2,'{"path":"/root/editor","thread_id":"e2a0d6a6-3a8b-46b2-a518-0630a480e74e","nickname":"Bamboo","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0,"fork":{"turns":"full","length":16}}','{"status":"completed","answer":"Edited.","instructions":3,"knows_itself":true,"told_proactive":false}');
INSERT INTO "agents" VALUES(3,'{"path":"/root/reader","thread_id":"a4b4db7c-0c8f-4bdc-bc99-f4c49de481de","nickname":"Banyan","role":"explorer","model":"custom:model","directory":"/sample-project","permissions":{"mode":"read-only","writable_roots":[],"network":false,"may_escalate":false},"charter":1,"fork":{"turns":1,"length":21}}','{"status":"completed","answer":"Read it.","instructions":3,"knows_itself":true,"told_proactive":false}');
INSERT INTO "agents" VALUES(4,'{"path":"/root/busy","thread_id":"e344aa0b-458b-4cc4-a7ff-716d1fc47c39","nickname":"Bracken","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}','{"status":"running","turn":{"queued_at":1799519848.8139431,"started":true,"has_read":true,"unshown":[99]},"askers":["/root"],"instructions":3,"knows_itself":true,"told_proactive":false}');
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE charters (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "charters" VALUES(0,'{"system":"Sample system prompt.\n\nSample team prompt.","tools":[{"name":"exec_command","description":"Run a bash command. One still running after yield_time_ms goes on, and you get a session_id.","parameters":{"type":"object","properties":{"cmd":{"type":"string"},"workdir":{"type":"string"},"yield_time_ms":{"type":"integer","default":10000},"max_output_tokens":{"type":"integer"},"tty":{"type":"boolean"},"sandbox_permissions":{"type":"string","enum":["require_escalated","use_default"],"description":"require_escalated asks the user to run it outside the sandbox; give a justification"},"justification":{"type":"string"}},"required":["cmd"]}},{"name":"write_stdin","description":"Type into a running command (it needs tty), or with no chars wait until it prints or exits.","parameters":{"type":"object","properties":{"session_id":{"type":"integer"},"chars":{"type":"string"},"yield_time_ms":{"type":"integer"},"max_output_tokens":{"type":"integer"}},"required":["session_id"]}},{"name":"apply_patch","description":"Edit files. The patch applies whole or not at all.\n*** Begin Patch\n*** Update File: src/app.py\n@@ def main():\n unchanged line\n-old line\n+new line\n*** Add File: notes.txt\n+every line starts with a plus\n*** Delete File: old.txt\n*** End Patch\nGive about three unchanged lines around each change. `@@` opens a hunk and may quote an earlier line to narrow the place. `*** Move to: PATH` after Update File renames.","parameters":{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}},{"name":"view_image","description":"Look at an image file.","parameters":{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}},{"name":"exec","description":"Run async JavaScript, to make many calls and read only the outcome. It has no files or network, but: `await tools.NAME(args)` for each of your tools (exec_command gives {output, exit_code, session_id}); `await agent(message, options)` spawns a sub-agent with spawn_agent''s options and returns its answer, parsed if there is an output_schema; `text(value)` prints; `store(key, value)` and `load(key)` last between scripts. Promise.all runs things at once.","parameters":{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}},{"name":"spawn_agent","description":"Start a sub-agent on a task. Returns at once; its answer comes later as mail.","parameters":{"type":"object","properties":{"task_name":{"description":"A new name: a-z, 0-9, _","type":"string"},"message":{"description":"The task, complete in itself","type":"string"},"fork_turns":{"type":"string","description":"What it inherits of your conversation: \"all\", \"none\", \"N\" last turns, \"full\" with tool output"},"agent_type":{"type":"string","description":"- default: like you\n- explorer: read-only, answers questions about the code\n- worker: makes and tests a change in the files you assign"},"model":{"type":"string"},"reasoning_effort":{"type":"string","enum":["high","low","max","medium","minimal","none","ultra","xhigh"]},"isolation":{"type":"string","enum":["shared","worktree"],"description":"worktree: it edits its own git copy, merged into yours when it is done"},"check":{"type":"string","description":"Command that must pass before its answer is accepted"},"after":{"type":"array","items":{"type":"string"},"description":"Agents to finish first; it gets their work and answers"},"output_schema":{"type":"object","description":"JSON Schema for its answer"}},"required":["task_name","message"]}},{"name":"send_message","description":"Leave a message for an agent. It does not wake an idle one.","parameters":{"type":"object","properties":{"target":{"type":"string"},"message":{"type":"string"}},"required":["target","message"]}},{"name":"followup_task","description":"Give an existing agent more work, waking it if idle.","parameters":{"type":"object","properties":{"target":{"type":"string"},"message":{"type":"string"}},"required":["target","message"]}},{"name":"wait_agent","description":"Sleep until mail comes, at no cost. Leave timeout_ms out unless you have a deadline.","parameters":{"type":"object","properties":{"timeout_ms":{"type":"integer"},"until":{"type":"string","enum":["all","any"],"description":"all: until every child of yours has finished"}},"required":[]}},{"name":"interrupt_agent","description":"Stop an agent''s turn and its commands; with subtree, its descendants'' too.","parameters":{"type":"object","properties":{"target":{"type":"string"},"subtree":{"type":"boolean"}},"required":["target"]}},{"name":"list_agents","description":"List agents and their status.","parameters":{"type":"object","properties":{"path_prefix":{"type":"string"}},"required":[]}}]}');
INSERT INTO "charters" VALUES(1,'{"system":"Sample system prompt.\n\nSample team prompt.\n\n# Your role: explorer\nYou can read but not change anything. Answer the question that you were given, and no more. Search before you read, and back each claim with a path and a line. Say what you did not check.","tools":[{"name":"exec_command","description":"Run a bash command. One still running after yield_time_ms goes on, and you get a session_id.","parameters":{"type":"object","properties":{"cmd":{"type":"string"},"workdir":{"type":"string"},"yield_time_ms":{"type":"integer","default":10000},"max_output_tokens":{"type":"integer"},"tty":{"type":"boolean"},"sandbox_permissions":{"type":"string","enum":["require_escalated","use_default"],"description":"require_escalated asks the user to run it outside the sandbox; give a justification"},"justification":{"type":"string"}},"required":["cmd"]}},{"name":"write_stdin","description":"Type into a running command (it needs tty), or with no chars wait until it prints or exits.","parameters":{"type":"object","properties":{"session_id":{"type":"integer"},"chars":{"type":"string"},"yield_time_ms":{"type":"integer"},"max_output_tokens":{"type":"integer"}},"required":["session_id"]}},{"name":"view_image","description":"Look at an image file.","parameters":{"type":"object","properties":{"path":{"type":"string"}},"required":["path"]}},{"name":"exec","description":"Run async JavaScript, to make many calls and read only the outcome. It has no files or network, but: `await tools.NAME(args)` for each of your tools (exec_command gives {output, exit_code, session_id}); `await agent(message, options)` spawns a sub-agent with spawn_agent''s options and returns its answer, parsed if there is an output_schema; `text(value)` prints; `store(key, value)` and `load(key)` last between scripts. Promise.all runs things at once.","parameters":{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}},{"name":"spawn_agent","description":"Start a sub-agent on a task. Returns at once; its answer comes later as mail.","parameters":{"type":"object","properties":{"task_name":{"description":"A new name: a-z, 0-9, _","type":"string"},"message":{"description":"The task, complete in itself","type":"string"},"fork_turns":{"type":"string","description":"What it inherits of your conversation: \"all\", \"none\", \"N\" last turns, \"full\" with tool output"},"agent_type":{"type":"string","description":"- default: like you\n- explorer: read-only, answers questions about the code\n- worker: makes and tests a change in the files you assign"},"model":{"type":"string"},"reasoning_effort":{"type":"string","enum":["high","low","max","medium","minimal","none","ultra","xhigh"]},"isolation":{"type":"string","enum":["shared","worktree"],"description":"worktree: it edits its own git copy, merged into yours when it is done"},"check":{"type":"string","description":"Command that must pass before its answer is accepted"},"after":{"type":"array","items":{"type":"string"},"description":"Agents to finish first; it gets their work and answers"},"output_schema":{"type":"object","description":"JSON Schema for its answer"}},"required":["task_name","message"]}},{"name":"send_message","description":"Leave a message for an agent. It does not wake an idle one.","parameters":{"type":"object","properties":{"target":{"type":"string"},"message":{"type":"string"}},"required":["target","message"]}},{"name":"followup_task","description":"Give an existing agent more work, waking it if idle.","parameters":{"type":"object","properties":{"target":{"type":"string"},"message":{"type":"string"}},"required":["target","message"]}},{"name":"wait_agent","description":"Sleep until mail comes, at no cost. Leave timeout_ms out unless you have a deadline.","parameters":{"type":"object","properties":{"timeout_ms":{"type":"integer"},"until":{"type":"string","enum":["all","any"],"description":"all: until every child of yours has finished"}},"required":[]}},{"name":"interrupt_agent","description":"Stop an agent''s turn and its commands; with subtree, its descendants'' too.","parameters":{"type":"object","properties":{"target":{"type":"string"},"subtree":{"type":"boolean"}},"required":["target"]}},{"name":"list_agents","description":"List agents and their status.","parameters":{"type":"object","properties":{"path_prefix":{"type":"string"}},"required":[]}}]}');
CREATE TABLE events (seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL);
INSERT INTO "events" VALUES(1,'/root','{"type":"agent_created","agent":"/root","seq":1,"at":1799519848.109,"spec":{"path":"/root","thread_id":"62f276d8-bb18-4f19-8fe5-027f9b951a67","nickname":"Root","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}}');
INSERT INTO "events" VALUES(2,'/root','{"type":"team_opened","agent":"/root","seq":2,"at":1799519848.109,"team_id":"62f276d8-bb18-4f19-8fe5-027f9b951a67","directory":"/sample-project","proactive":false,"budget_tokens":null,"budget_usd":null}');
INSERT INTO "events" VALUES(3,'/root','{"type":"instructions_loaded","agent":"/root","seq":3,"at":1799519848.114,"item":{"kind":"note","text":"Follow these instructions from the user and the project. Where they differ, the later file wins, and the user''s messages win over all. A subdirectory may have an AGENTS.md of its own: read it before you change files there.\n\n<instructions file=\"/sample-project/AGENTS.md\">\nHouse rule 7731.\n</instructions>","topic":"instructions"}}');
INSERT INTO "events" VALUES(4,'/root','{"type":"message_queued","agent":"/root","seq":4,"at":1799519848.114,"item":{"kind":"user","text":"First question."},"report":"","call_id":null}');
INSERT INTO "events" VALUES(5,'/root','{"type":"turn_queued","agent":"/root","seq":5,"at":1799519848.114}');
INSERT INTO "events" VALUES(6,'/root','{"type":"turn_started","agent":"/root","seq":6,"at":1799519848.115}');
INSERT INTO "events" VALUES(7,'/root','{"type":"messages_read","agent":"/root","seq":7,"at":1799519848.117,"messages":[4]}');
INSERT INTO "events" VALUES(8,'/root','{"type":"noted","agent":"/root","seq":8,"at":1799519848.117,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(9,'/root','{"type":"noted","agent":"/root","seq":9,"at":1799519848.118,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root, and you answer to the user.","topic":"identity"}}');
INSERT INTO "events" VALUES(10,'/root','{"type":"activity_changed","agent":"/root","seq":10,"at":1799519848.118,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(11,'/root','{"type":"replied","agent":"/root","seq":11,"at":1799519848.119,"item":{"kind":"reply","text":"First answer.","reasoning":"Hm.","replay":{"model":"custom:model","payload":"{\"signature\":\"s\"}"}},"model":"custom:model","usage":{"input_tokens":155,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":7,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(12,'/root','{"type":"messages_shown","agent":"/root","seq":12,"at":1799519848.119,"messages":[4]}');
INSERT INTO "events" VALUES(13,'/root','{"type":"turn_ended","agent":"/root","seq":13,"at":1799519848.119,"status":"completed","text":"First answer."}');
INSERT INTO "events" VALUES(14,'/root','{"type":"run_ended","agent":"/root","seq":14,"at":1799519848.121,"suspended":null,"cost_usd":null}');
INSERT INTO "events" VALUES(15,'/root','{"type":"message_queued","agent":"/root","seq":15,"at":1799519848.123,"item":{"kind":"user","text":"Second question."},"report":"","call_id":null}');
INSERT INTO "events" VALUES(16,'/root','{"type":"turn_queued","agent":"/root","seq":16,"at":1799519848.123}');
INSERT INTO "events" VALUES(17,'/root','{"type":"turn_started","agent":"/root","seq":17,"at":1799519848.124}');
INSERT INTO "events" VALUES(18,'/root','{"type":"messages_read","agent":"/root","seq":18,"at":1799519848.124,"messages":[15]}');
INSERT INTO "events" VALUES(19,'/root','{"type":"activity_changed","agent":"/root","seq":19,"at":1799519848.125,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(20,'/root','{"type":"replied","agent":"/root","seq":20,"at":1799519848.129,"item":{"kind":"reply","calls":[{"id":"call_2","name":"exec","arguments":"{\"code\": \"store(\\\"plan\\\", {steps: [1, 2]})\"}"}]},"model":"custom:model","usage":{"input_tokens":172,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":27,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(21,'/root','{"type":"messages_shown","agent":"/root","seq":21,"at":1799519848.129,"messages":[15]}');
INSERT INTO "events" VALUES(22,'/root','{"type":"tool_started","agent":"/root","seq":22,"at":1799519848.129,"call":{"id":"call_2","name":"exec","arguments":"{\"code\": \"store(\\\"plan\\\", {steps: [1, 2]})\"}"},"nested":false}');
INSERT INTO "events" VALUES(23,'/root','{"type":"tool_finished","agent":"/root","seq":23,"at":1799519848.433,"item":{"kind":"result","call_id":"call_2","text":"The script finished, and printed nothing."},"tool":"exec","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(24,'/root','{"type":"activity_changed","agent":"/root","seq":24,"at":1799519848.435,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(25,'/root','{"type":"replied","agent":"/root","seq":25,"at":1799519848.44,"item":{"kind":"reply","calls":[{"id":"call_3","name":"spawn_agent","arguments":"{\"task_name\": \"before\", \"message\": \"work\", \"fork_turns\": \"all\"}"},{"id":"call_4","name":"wait_agent","arguments":"{}"}]},"model":"custom:model","usage":{"input_tokens":215,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":43,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(26,'/root','{"type":"tool_started","agent":"/root","seq":26,"at":1799519848.44,"call":{"id":"call_3","name":"spawn_agent","arguments":"{\"task_name\": \"before\", \"message\": \"work\", \"fork_turns\": \"all\"}"},"nested":false}');
INSERT INTO "events" VALUES(27,'/root/before','{"type":"agent_created","agent":"/root/before","seq":27,"at":1799519848.442,"spec":{"path":"/root/before","thread_id":"5710799f-cf64-4ada-a71f-04f1b960d839","nickname":"Aspen","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0,"fork":{"turns":"all","length":8}}}');
INSERT INTO "events" VALUES(28,'/root/before','{"type":"sub_agent_activity","agent":"/root/before","seq":28,"at":1799519848.442,"kind":"started","thread_id":"5710799f-cf64-4ada-a71f-04f1b960d839"}');
INSERT INTO "events" VALUES(29,'/root/before','{"type":"message_queued","agent":"/root/before","seq":29,"at":1799519848.442,"item":{"kind":"mail","type":"NEW_TASK","sender":"/root","recipient":"/root/before","text":"work"},"report":"","call_id":"call_3"}');
INSERT INTO "events" VALUES(30,'/root/before','{"type":"turn_queued","agent":"/root/before","seq":30,"at":1799519848.442}');
INSERT INTO "events" VALUES(31,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":31,"at":1799519848.442,"tool":"spawn_agent","status":"completed","sender":"/root","receivers":["/root/before"],"prompt":"work","agents_states":{"/root/before":"pending_init"}}');
INSERT INTO "events" VALUES(32,'/root','{"type":"tool_finished","agent":"/root","seq":32,"at":1799519848.442,"item":{"kind":"result","call_id":"call_3","text":"{\"task_name\":\"/root/before\",\"model\":\"custom:model\",\"sandbox\":\"workspace-write\",\"agent_type\":\"default\"}"},"tool":"spawn_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(33,'/root','{"type":"tool_started","agent":"/root","seq":33,"at":1799519848.442,"call":{"id":"call_4","name":"wait_agent","arguments":"{}"},"nested":false}');
INSERT INTO "events" VALUES(34,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":34,"at":1799519848.442,"tool":"wait_agent","status":"in_progress","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(35,'/root','{"type":"activity_changed","agent":"/root","seq":35,"at":1799519848.442,"activity":"waiting","detail":""}');
INSERT INTO "events" VALUES(36,'/root/before','{"type":"turn_started","agent":"/root/before","seq":36,"at":1799519848.443}');
INSERT INTO "events" VALUES(37,'/root/before','{"type":"messages_read","agent":"/root/before","seq":37,"at":1799519848.443,"messages":[29]}');
INSERT INTO "events" VALUES(38,'/root/before','{"type":"noted","agent":"/root/before","seq":38,"at":1799519848.443,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(39,'/root/before','{"type":"noted","agent":"/root/before","seq":39,"at":1799519848.444,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root/before, a sub-agent of /root. Anything before your NEW_TASK is background, not your job. Do that task yourself unless it says to delegate. Only your final answer reaches /root, so make it complete.","topic":"identity"}}');
INSERT INTO "events" VALUES(40,'/root/before','{"type":"activity_changed","agent":"/root/before","seq":40,"at":1799519848.444,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(41,'/root/before','{"type":"replied","agent":"/root/before","seq":41,"at":1799519848.444,"item":{"kind":"reply","text":"Looked."},"model":"custom:model","usage":{"input_tokens":238,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(42,'/root/before','{"type":"messages_shown","agent":"/root/before","seq":42,"at":1799519848.444,"messages":[29]}');
INSERT INTO "events" VALUES(43,'/root/before','{"type":"turn_ended","agent":"/root/before","seq":43,"at":1799519848.445,"status":"completed","text":"Looked."}');
INSERT INTO "events" VALUES(44,'/root/before','{"type":"sub_agent_activity","agent":"/root/before","seq":44,"at":1799519848.445,"kind":"completed","thread_id":"5710799f-cf64-4ada-a71f-04f1b960d839"}');
INSERT INTO "events" VALUES(45,'/root','{"type":"message_queued","agent":"/root","seq":45,"at":1799519848.445,"item":{"kind":"mail","type":"FINAL_ANSWER","sender":"/root/before","recipient":"/root","text":"Looked."},"report":"/root/before: no tool calls; no file changes seen","call_id":null}');
INSERT INTO "events" VALUES(46,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":46,"at":1799519848.445,"tool":"wait_agent","status":"completed","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(47,'/root','{"type":"tool_finished","agent":"/root","seq":47,"at":1799519848.445,"item":{"kind":"result","call_id":"call_4","text":"{\"message\":\"Mail has arrived.\",\"timed_out\":false}"},"tool":"wait_agent","nested":false,"diff":"","details":{"kind":"wait","timed_out":false}}');
INSERT INTO "events" VALUES(48,'/root','{"type":"messages_read","agent":"/root","seq":48,"at":1799519848.445,"messages":[45]}');
INSERT INTO "events" VALUES(49,'/root','{"type":"noted","agent":"/root","seq":49,"at":1799519848.446,"item":{"kind":"note","text":"/root/before: no tool calls; no file changes seen"}}');
INSERT INTO "events" VALUES(50,'/root','{"type":"activity_changed","agent":"/root","seq":50,"at":1799519848.446,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(51,'/root','{"type":"activity_changed","agent":"/root","seq":51,"at":1799519848.449,"activity":"thinking","detail":"summarising"}');
INSERT INTO "events" VALUES(52,'/root','{"type":"compacted","agent":"/root","seq":52,"at":1799519848.451,"item":{"kind":"checkpoint","items":[{"kind":"note","text":"Follow these instructions from the user and the project. Where they differ, the later file wins, and the user''s messages win over all. A subdirectory may have an AGENTS.md of its own: read it before you change files there.\n\n<instructions file=\"/sample-project/AGENTS.md\">\nHouse rule 7731.\n</instructions>","topic":"instructions"},{"kind":"user","text":"First question."},{"kind":"user","text":"Second question."},{"kind":"note","text":"Earlier steps were replaced by these notes of yours:\nSummary 4410.","topic":"summary"},{"kind":"note","text":"Your sub-agents:\n/root/before: completed Looked."},{"kind":"note","text":"You called spawn_agent {\"task_name\": \"before\", \"message\": \"work\", \"fork_turns\": \"all\"}\nResult: {\"task_name\":\"/root/before\",\"model\":\"custom:model\",\"sandbox\":\"workspace-write\",\"agent_type\":\"default\"}\n\nYou called wait_agent {}\nResult: {\"message\":\"Mail has arrived.\",\"timed_out\":false}","topic":"tool_output"},{"kind":"mail","type":"FINAL_ANSWER","sender":"/root/before","recipient":"/root","text":"Looked."},{"kind":"note","text":"/root/before: no tool calls; no file changes seen"}]},"model":"custom:model","usage":{"input_tokens":214,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":7,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(53,'/root','{"type":"noted","agent":"/root","seq":53,"at":1799519848.451,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(54,'/root','{"type":"noted","agent":"/root","seq":54,"at":1799519848.452,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root, and you answer to the user.","topic":"identity"}}');
INSERT INTO "events" VALUES(55,'/root','{"type":"activity_changed","agent":"/root","seq":55,"at":1799519848.452,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(56,'/root','{"type":"replied","agent":"/root","seq":56,"at":1799519848.452,"item":{"kind":"reply","calls":[{"id":"call_5","name":"spawn_agent","arguments":"{\"task_name\": \"editor\", \"message\": \"work\", \"fork_turns\": \"full\"}"},{"id":"call_6","name":"wait_agent","arguments":"{}"}]},"model":"custom:model","usage":{"input_tokens":322,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":44,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(57,'/root','{"type":"messages_shown","agent":"/root","seq":57,"at":1799519848.452,"messages":[45]}');
INSERT INTO "events" VALUES(58,'/root','{"type":"tool_started","agent":"/root","seq":58,"at":1799519848.453,"call":{"id":"call_5","name":"spawn_agent","arguments":"{\"task_name\": \"editor\", \"message\": \"work\", \"fork_turns\": \"full\"}"},"nested":false}');
INSERT INTO "events" VALUES(59,'/root/editor','{"type":"agent_created","agent":"/root/editor","seq":59,"at":1799519848.454,"spec":{"path":"/root/editor","thread_id":"e2a0d6a6-3a8b-46b2-a518-0630a480e74e","nickname":"Bamboo","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0,"fork":{"turns":"full","length":16}}}');
INSERT INTO "events" VALUES(60,'/root/editor','{"type":"sub_agent_activity","agent":"/root/editor","seq":60,"at":1799519848.454,"kind":"started","thread_id":"e2a0d6a6-3a8b-46b2-a518-0630a480e74e"}');
INSERT INTO "events" VALUES(61,'/root/editor','{"type":"message_queued","agent":"/root/editor","seq":61,"at":1799519848.454,"item":{"kind":"mail","type":"NEW_TASK","sender":"/root","recipient":"/root/editor","text":"work"},"report":"","call_id":"call_5"}');
INSERT INTO "events" VALUES(62,'/root/editor','{"type":"turn_queued","agent":"/root/editor","seq":62,"at":1799519848.454}');
INSERT INTO "events" VALUES(63,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":63,"at":1799519848.456,"tool":"spawn_agent","status":"completed","sender":"/root","receivers":["/root/editor"],"prompt":"work","agents_states":{"/root/editor":"pending_init"}}');
INSERT INTO "events" VALUES(64,'/root','{"type":"tool_finished","agent":"/root","seq":64,"at":1799519848.456,"item":{"kind":"result","call_id":"call_5","text":"{\"task_name\":\"/root/editor\",\"model\":\"custom:model\",\"sandbox\":\"workspace-write\",\"agent_type\":\"default\"}"},"tool":"spawn_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(65,'/root','{"type":"tool_started","agent":"/root","seq":65,"at":1799519848.456,"call":{"id":"call_6","name":"wait_agent","arguments":"{}"},"nested":false}');
INSERT INTO "events" VALUES(66,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":66,"at":1799519848.457,"tool":"wait_agent","status":"in_progress","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(67,'/root','{"type":"activity_changed","agent":"/root","seq":67,"at":1799519848.457,"activity":"waiting","detail":""}');
INSERT INTO "events" VALUES(68,'/root/editor','{"type":"turn_started","agent":"/root/editor","seq":68,"at":1799519848.458}');
INSERT INTO "events" VALUES(69,'/root/editor','{"type":"messages_read","agent":"/root/editor","seq":69,"at":1799519848.458,"messages":[61]}');
INSERT INTO "events" VALUES(70,'/root/editor','{"type":"noted","agent":"/root/editor","seq":70,"at":1799519848.458,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(71,'/root/editor','{"type":"noted","agent":"/root/editor","seq":71,"at":1799519848.458,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root/editor, a sub-agent of /root. Anything before your NEW_TASK is background, not your job. Do that task yourself unless it says to delegate. Only your final answer reaches /root, so make it complete.","topic":"identity"}}');
INSERT INTO "events" VALUES(72,'/root/editor','{"type":"activity_changed","agent":"/root/editor","seq":72,"at":1799519848.458,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(73,'/root/editor','{"type":"replied","agent":"/root/editor","seq":73,"at":1799519848.459,"item":{"kind":"reply","calls":[{"id":"call_1","name":"apply_patch","arguments":"{\"input\": \"*** Begin Patch\\n*** Update File: app.py\\n@@\\n a = 1\\n-b = 2\\n+b = 3\\n*** Add File: notes.md\\n+Notes.\\n*** End Patch\"}"}]},"model":"custom:model","usage":{"input_tokens":450,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":48,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(74,'/root/editor','{"type":"messages_shown","agent":"/root/editor","seq":74,"at":1799519848.459,"messages":[61]}');
INSERT INTO "events" VALUES(75,'/root/editor','{"type":"tool_started","agent":"/root/editor","seq":75,"at":1799519848.46,"call":{"id":"call_1","name":"apply_patch","arguments":"{\"input\": \"*** Begin Patch\\n*** Update File: app.py\\n@@\\n a = 1\\n-b = 2\\n+b = 3\\n*** Add File: notes.md\\n+Notes.\\n*** End Patch\"}"},"nested":false}');
INSERT INTO "events" VALUES(76,'/root/editor','{"type":"tool_finished","agent":"/root/editor","seq":76,"at":1799519848.798,"item":{"kind":"result","call_id":"call_1","text":"Success. Updated the following files:\nM app.py\nA notes.md"},"tool":"apply_patch","nested":false,"diff":"diff --git a/app.py b/app.py\n--- a/app.py\n+++ b/app.py\n@@ -1,2 +1,2 @@\n a = 1\n-b = 2\n+b = 3\ndiff --git a/notes.md b/notes.md\nnew file mode 100644\n--- /dev/null\n+++ b/notes.md\n@@ -0,0 +1,1 @@\n+Notes.\n","details":null}');
INSERT INTO "events" VALUES(77,'/root/editor','{"type":"activity_changed","agent":"/root/editor","seq":77,"at":1799519848.804,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(78,'/root/editor','{"type":"replied","agent":"/root/editor","seq":78,"at":1799519848.805,"item":{"kind":"reply","text":"Edited."},"model":"custom:model","usage":{"input_tokens":518,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":5,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(79,'/root/editor','{"type":"turn_ended","agent":"/root/editor","seq":79,"at":1799519848.806,"status":"completed","text":"Edited."}');
INSERT INTO "events" VALUES(80,'/root/editor','{"type":"sub_agent_activity","agent":"/root/editor","seq":80,"at":1799519848.806,"kind":"completed","thread_id":"e2a0d6a6-3a8b-46b2-a518-0630a480e74e"}');
INSERT INTO "events" VALUES(81,'/root','{"type":"message_queued","agent":"/root","seq":81,"at":1799519848.806,"item":{"kind":"mail","type":"FINAL_ANSWER","sender":"/root/editor","recipient":"/root","text":"Edited."},"report":"/root/editor: 1 tool call; changed app.py, notes.md","call_id":null}');
INSERT INTO "events" VALUES(82,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":82,"at":1799519848.806,"tool":"wait_agent","status":"completed","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(83,'/root','{"type":"tool_finished","agent":"/root","seq":83,"at":1799519848.81,"item":{"kind":"result","call_id":"call_6","text":"{\"message\":\"Mail has arrived.\",\"timed_out\":false}"},"tool":"wait_agent","nested":false,"diff":"","details":{"kind":"wait","timed_out":false}}');
INSERT INTO "events" VALUES(84,'/root','{"type":"messages_read","agent":"/root","seq":84,"at":1799519848.811,"messages":[81]}');
INSERT INTO "events" VALUES(85,'/root','{"type":"noted","agent":"/root","seq":85,"at":1799519848.811,"item":{"kind":"note","text":"/root/editor: 1 tool call; changed app.py, notes.md"}}');
INSERT INTO "events" VALUES(86,'/root','{"type":"activity_changed","agent":"/root","seq":86,"at":1799519848.811,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(87,'/root','{"type":"replied","agent":"/root","seq":87,"at":1799519848.812,"item":{"kind":"reply","calls":[{"id":"call_7","name":"spawn_agent","arguments":"{\"task_name\": \"reader\", \"message\": \"work\", \"fork_turns\": \"1\", \"agent_type\": \"explorer\"}"},{"id":"call_8","name":"spawn_agent","arguments":"{\"task_name\": \"busy\", \"message\": \"work\", \"fork_turns\": \"none\"}"}]},"model":"custom:model","usage":{"input_tokens":456,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":64,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(88,'/root','{"type":"messages_shown","agent":"/root","seq":88,"at":1799519848.812,"messages":[81]}');
INSERT INTO "events" VALUES(89,'/root','{"type":"tool_started","agent":"/root","seq":89,"at":1799519848.812,"call":{"id":"call_7","name":"spawn_agent","arguments":"{\"task_name\": \"reader\", \"message\": \"work\", \"fork_turns\": \"1\", \"agent_type\": \"explorer\"}"},"nested":false}');
INSERT INTO "events" VALUES(90,'/root/reader','{"type":"agent_created","agent":"/root/reader","seq":90,"at":1799519848.813,"spec":{"path":"/root/reader","thread_id":"a4b4db7c-0c8f-4bdc-bc99-f4c49de481de","nickname":"Banyan","role":"explorer","model":"custom:model","directory":"/sample-project","permissions":{"mode":"read-only","writable_roots":[],"network":false,"may_escalate":false},"charter":1,"fork":{"turns":1,"length":21}}}');
INSERT INTO "events" VALUES(91,'/root/reader','{"type":"sub_agent_activity","agent":"/root/reader","seq":91,"at":1799519848.813,"kind":"started","thread_id":"a4b4db7c-0c8f-4bdc-bc99-f4c49de481de"}');
INSERT INTO "events" VALUES(92,'/root/reader','{"type":"message_queued","agent":"/root/reader","seq":92,"at":1799519848.813,"item":{"kind":"mail","type":"NEW_TASK","sender":"/root","recipient":"/root/reader","text":"work"},"report":"","call_id":"call_7"}');
INSERT INTO "events" VALUES(93,'/root/reader','{"type":"turn_queued","agent":"/root/reader","seq":93,"at":1799519848.813}');
INSERT INTO "events" VALUES(94,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":94,"at":1799519848.813,"tool":"spawn_agent","status":"completed","sender":"/root","receivers":["/root/reader"],"prompt":"work","agents_states":{"/root/reader":"pending_init"}}');
INSERT INTO "events" VALUES(95,'/root','{"type":"tool_finished","agent":"/root","seq":95,"at":1799519848.813,"item":{"kind":"result","call_id":"call_7","text":"{\"task_name\":\"/root/reader\",\"model\":\"custom:model\",\"sandbox\":\"read-only\",\"agent_type\":\"explorer\"}"},"tool":"spawn_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(96,'/root','{"type":"tool_started","agent":"/root","seq":96,"at":1799519848.814,"call":{"id":"call_8","name":"spawn_agent","arguments":"{\"task_name\": \"busy\", \"message\": \"work\", \"fork_turns\": \"none\"}"},"nested":false}');
INSERT INTO "events" VALUES(97,'/root/busy','{"type":"agent_created","agent":"/root/busy","seq":97,"at":1799519848.814,"spec":{"path":"/root/busy","thread_id":"e344aa0b-458b-4cc4-a7ff-716d1fc47c39","nickname":"Bracken","role":"default","model":"custom:model","directory":"/sample-project","permissions":{"mode":"workspace-write","writable_roots":[],"network":false,"may_escalate":true},"charter":0}}');
INSERT INTO "events" VALUES(98,'/root/busy','{"type":"sub_agent_activity","agent":"/root/busy","seq":98,"at":1799519848.814,"kind":"started","thread_id":"e344aa0b-458b-4cc4-a7ff-716d1fc47c39"}');
INSERT INTO "events" VALUES(99,'/root/busy','{"type":"message_queued","agent":"/root/busy","seq":99,"at":1799519848.814,"item":{"kind":"mail","type":"NEW_TASK","sender":"/root","recipient":"/root/busy","text":"work"},"report":"","call_id":"call_8"}');
INSERT INTO "events" VALUES(100,'/root/busy','{"type":"turn_queued","agent":"/root/busy","seq":100,"at":1799519848.814}');
INSERT INTO "events" VALUES(101,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":101,"at":1799519848.814,"tool":"spawn_agent","status":"completed","sender":"/root","receivers":["/root/busy"],"prompt":"work","agents_states":{"/root/busy":"pending_init"}}');
INSERT INTO "events" VALUES(102,'/root','{"type":"tool_finished","agent":"/root","seq":102,"at":1799519848.814,"item":{"kind":"result","call_id":"call_8","text":"{\"task_name\":\"/root/busy\",\"model\":\"custom:model\",\"sandbox\":\"workspace-write\",\"agent_type\":\"default\"}"},"tool":"spawn_agent","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(103,'/root','{"type":"activity_changed","agent":"/root","seq":103,"at":1799519848.82,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(104,'/root/reader','{"type":"turn_started","agent":"/root/reader","seq":104,"at":1799519848.821}');
INSERT INTO "events" VALUES(105,'/root/reader','{"type":"messages_read","agent":"/root/reader","seq":105,"at":1799519848.822,"messages":[92]}');
INSERT INTO "events" VALUES(106,'/root/reader','{"type":"noted","agent":"/root/reader","seq":106,"at":1799519848.822,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(107,'/root/reader','{"type":"noted","agent":"/root/reader","seq":107,"at":1799519848.822,"item":{"kind":"note","text":"Directory: /sample-project (linux; read-only, no network; writable: $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root/reader, a sub-agent of /root. Anything before your NEW_TASK is background, not your job. Do that task yourself unless it says to delegate. Only your final answer reaches /root, so make it complete.","topic":"identity"}}');
INSERT INTO "events" VALUES(108,'/root/reader','{"type":"activity_changed","agent":"/root/reader","seq":108,"at":1799519848.822,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(109,'/root/busy','{"type":"turn_started","agent":"/root/busy","seq":109,"at":1799519848.826}');
INSERT INTO "events" VALUES(110,'/root/busy','{"type":"messages_read","agent":"/root/busy","seq":110,"at":1799519848.827,"messages":[99]}');
INSERT INTO "events" VALUES(111,'/root/busy','{"type":"noted","agent":"/root/busy","seq":111,"at":1799519848.827,"item":{"kind":"note","text":"Explicit.","topic":"mode"}}');
INSERT INTO "events" VALUES(112,'/root/busy','{"type":"noted","agent":"/root/busy","seq":112,"at":1799519848.827,"item":{"kind":"note","text":"Directory: /sample-project (linux; workspace-write, no network; also writable: /tmp, $TMPDIR; nobody can approve escalation). Date: 2027-01-09.\nYou are /root/busy, a sub-agent of /root. Anything before your NEW_TASK is background, not your job. Do that task yourself unless it says to delegate. Only your final answer reaches /root, so make it complete.","topic":"identity"}}');
INSERT INTO "events" VALUES(113,'/root/busy','{"type":"activity_changed","agent":"/root/busy","seq":113,"at":1799519848.827,"activity":"thinking","detail":""}');
INSERT INTO "events" VALUES(114,'/root','{"type":"replied","agent":"/root","seq":114,"at":1799519848.839,"item":{"kind":"reply","calls":[{"id":"call_9","name":"send_message","arguments":"{\"target\": \"busy\", \"message\": \"unread 1\"}"},{"id":"call_10","name":"send_message","arguments":"{\"target\": \"busy\", \"message\": \"unread 2\"}"},{"id":"call_11","name":"send_message","arguments":"{\"target\": \"before\", \"message\": \"unread 3\"}"},{"id":"call_12","name":"wait_agent","arguments":"{\"until\": \"all\"}"}]},"model":"custom:model","usage":{"input_tokens":581,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":86,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(115,'/root','{"type":"tool_started","agent":"/root","seq":115,"at":1799519848.839,"call":{"id":"call_9","name":"send_message","arguments":"{\"target\": \"busy\", \"message\": \"unread 1\"}"},"nested":false}');
INSERT INTO "events" VALUES(116,'/root/busy','{"type":"sub_agent_activity","agent":"/root/busy","seq":116,"at":1799519848.839,"kind":"interacted","thread_id":"e344aa0b-458b-4cc4-a7ff-716d1fc47c39"}');
INSERT INTO "events" VALUES(117,'/root/busy','{"type":"message_queued","agent":"/root/busy","seq":117,"at":1799519848.839,"item":{"kind":"mail","type":"MESSAGE","sender":"/root","recipient":"/root/busy","text":"unread 1"},"report":"","call_id":"call_9"}');
INSERT INTO "events" VALUES(118,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":118,"at":1799519848.839,"tool":"send_message","status":"completed","sender":"/root","receivers":["/root/busy"],"prompt":"unread 1","agents_states":{"/root/busy":"running"}}');
INSERT INTO "events" VALUES(119,'/root','{"type":"tool_finished","agent":"/root","seq":119,"at":1799519848.839,"item":{"kind":"result","call_id":"call_9","text":"{\"target\":\"/root/busy\",\"message\":\"Queued.\"}"},"tool":"send_message","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(120,'/root','{"type":"tool_started","agent":"/root","seq":120,"at":1799519848.839,"call":{"id":"call_10","name":"send_message","arguments":"{\"target\": \"busy\", \"message\": \"unread 2\"}"},"nested":false}');
INSERT INTO "events" VALUES(121,'/root/busy','{"type":"sub_agent_activity","agent":"/root/busy","seq":121,"at":1799519848.839,"kind":"interacted","thread_id":"e344aa0b-458b-4cc4-a7ff-716d1fc47c39"}');
INSERT INTO "events" VALUES(122,'/root/busy','{"type":"message_queued","agent":"/root/busy","seq":122,"at":1799519848.839,"item":{"kind":"mail","type":"MESSAGE","sender":"/root","recipient":"/root/busy","text":"unread 2"},"report":"","call_id":"call_10"}');
INSERT INTO "events" VALUES(123,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":123,"at":1799519848.839,"tool":"send_message","status":"completed","sender":"/root","receivers":["/root/busy"],"prompt":"unread 2","agents_states":{"/root/busy":"running"}}');
INSERT INTO "events" VALUES(124,'/root','{"type":"tool_finished","agent":"/root","seq":124,"at":1799519848.839,"item":{"kind":"result","call_id":"call_10","text":"{\"target\":\"/root/busy\",\"message\":\"Queued.\"}"},"tool":"send_message","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(125,'/root','{"type":"tool_started","agent":"/root","seq":125,"at":1799519848.839,"call":{"id":"call_11","name":"send_message","arguments":"{\"target\": \"before\", \"message\": \"unread 3\"}"},"nested":false}');
INSERT INTO "events" VALUES(126,'/root/before','{"type":"sub_agent_activity","agent":"/root/before","seq":126,"at":1799519848.84,"kind":"interacted","thread_id":"5710799f-cf64-4ada-a71f-04f1b960d839"}');
INSERT INTO "events" VALUES(127,'/root/before','{"type":"message_queued","agent":"/root/before","seq":127,"at":1799519848.84,"item":{"kind":"mail","type":"MESSAGE","sender":"/root","recipient":"/root/before","text":"unread 3"},"report":"","call_id":"call_11"}');
INSERT INTO "events" VALUES(128,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":128,"at":1799519848.84,"tool":"send_message","status":"completed","sender":"/root","receivers":["/root/before"],"prompt":"unread 3","agents_states":{"/root/before":"completed"}}');
INSERT INTO "events" VALUES(129,'/root','{"type":"tool_finished","agent":"/root","seq":129,"at":1799519848.84,"item":{"kind":"result","call_id":"call_11","text":"{\"target\":\"/root/before\",\"message\":\"Queued, but it is idle and will not read this yet. followup_task would wake it.\"}"},"tool":"send_message","nested":false,"diff":"","details":null}');
INSERT INTO "events" VALUES(130,'/root','{"type":"tool_started","agent":"/root","seq":130,"at":1799519848.84,"call":{"id":"call_12","name":"wait_agent","arguments":"{\"until\": \"all\"}"},"nested":false}');
INSERT INTO "events" VALUES(131,'/root','{"type":"collab_agent_tool_call","agent":"/root","seq":131,"at":1799519848.84,"tool":"wait_agent","status":"in_progress","sender":"/root","receivers":[],"prompt":null,"agents_states":{}}');
INSERT INTO "events" VALUES(132,'/root','{"type":"activity_changed","agent":"/root","seq":132,"at":1799519848.84,"activity":"waiting","detail":""}');
INSERT INTO "events" VALUES(133,'/root/reader','{"type":"replied","agent":"/root/reader","seq":133,"at":1799519848.846,"item":{"kind":"reply","text":"Read it."},"model":"custom:model","usage":{"input_tokens":239,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":6,"reasoning_tokens":0}}');
INSERT INTO "events" VALUES(134,'/root/reader','{"type":"messages_shown","agent":"/root/reader","seq":134,"at":1799519848.846,"messages":[92]}');
INSERT INTO "events" VALUES(135,'/root/reader','{"type":"turn_ended","agent":"/root/reader","seq":135,"at":1799519848.847,"status":"completed","text":"Read it."}');
INSERT INTO "events" VALUES(136,'/root/reader','{"type":"sub_agent_activity","agent":"/root/reader","seq":136,"at":1799519848.847,"kind":"completed","thread_id":"a4b4db7c-0c8f-4bdc-bc99-f4c49de481de"}');
INSERT INTO "events" VALUES(137,'/root','{"type":"message_queued","agent":"/root","seq":137,"at":1799519848.847,"item":{"kind":"mail","type":"FINAL_ANSWER","sender":"/root/reader","recipient":"/root","text":"Read it."},"report":"/root/reader: no tool calls; no file changes seen","call_id":null}');
INSERT INTO "events" VALUES(138,'/root','{"type":"activity_changed","agent":"/root","seq":138,"at":1799519848.847,"activity":"suspended","detail":""}');
INSERT INTO "events" VALUES(139,'/root/busy','{"type":"activity_changed","agent":"/root/busy","seq":139,"at":1799519848.847,"activity":"suspended","detail":""}');
INSERT INTO "events" VALUES(140,'/root','{"type":"run_ended","agent":"/root","seq":140,"at":1799519848.848,"suspended":"The team was closed with work unfinished.","cost_usd":null}');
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
INSERT INTO "file_changes" VALUES(1,X'2F73616D706C652D70726F6A6563742F6170702E7079','100644-fe9c2dadb34bee2ae03fc8fe','100644-0b1f8c7aa6d420ce5666da5e','patch','/root/editor',1.79951984879758310319e+09,0,NULL);
INSERT INTO "file_changes" VALUES(2,X'2F73616D706C652D70726F6A6563742F6E6F7465732E6D64','','100644-8bcc07e3af5963927125230b','patch','/root/editor',1.79951984879765105249e+09,0,NULL);
CREATE TABLE file_contents (version TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE file_heads (path BLOB PRIMARY KEY, version TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "file_heads" VALUES(X'2F73616D706C652D70726F6A6563742F6170702E7079','100644-0b1f8c7aa6d420ce5666da5e');
INSERT INTO "file_heads" VALUES(X'2F73616D706C652D70726F6A6563742F6E6F7465732E6D64','100644-8bcc07e3af5963927125230b');
CREATE TABLE file_journal (path BLOB NOT NULL, old TEXT NOT NULL, new TEXT NOT NULL, floor BLOB NOT NULL);
CREATE TABLE file_views (
    agent TEXT NOT NULL, path BLOB NOT NULL, seen INTEGER NOT NULL, told INTEGER NOT NULL, PRIMARY KEY (agent, path)
) WITHOUT ROWID;
INSERT INTO "file_views" VALUES('/root/editor',X'2F73616D706C652D70726F6A6563742F6170702E7079',-1,1);
INSERT INTO "file_views" VALUES('/root/editor',X'2F73616D706C652D70726F6A6563742F6E6F7465732E6D64',-1,2);
CREATE TABLE file_workers (agent TEXT PRIMARY KEY, directory BLOB NOT NULL) WITHOUT ROWID;
INSERT INTO "file_workers" VALUES('/root/editor',X'2F73616D706C652D70726F6A656374');
CREATE TABLE histories (
    agent INTEGER NOT NULL REFERENCES agents,
    position INTEGER NOT NULL,
    event INTEGER NOT NULL REFERENCES events,
    is_checkpoint INTEGER NOT NULL,
    PRIMARY KEY (agent, position)
) WITHOUT ROWID;
INSERT INTO "histories" VALUES(0,0,3,0);
INSERT INTO "histories" VALUES(0,1,4,0);
INSERT INTO "histories" VALUES(0,2,8,0);
INSERT INTO "histories" VALUES(0,3,9,0);
INSERT INTO "histories" VALUES(0,4,11,0);
INSERT INTO "histories" VALUES(0,5,15,0);
INSERT INTO "histories" VALUES(0,6,20,0);
INSERT INTO "histories" VALUES(0,7,23,0);
INSERT INTO "histories" VALUES(0,8,25,0);
INSERT INTO "histories" VALUES(0,9,32,0);
INSERT INTO "histories" VALUES(0,10,47,0);
INSERT INTO "histories" VALUES(0,11,45,0);
INSERT INTO "histories" VALUES(0,12,49,0);
INSERT INTO "histories" VALUES(0,13,52,1);
INSERT INTO "histories" VALUES(0,14,53,0);
INSERT INTO "histories" VALUES(0,15,54,0);
INSERT INTO "histories" VALUES(0,16,56,0);
INSERT INTO "histories" VALUES(0,17,64,0);
INSERT INTO "histories" VALUES(0,18,83,0);
INSERT INTO "histories" VALUES(0,19,81,0);
INSERT INTO "histories" VALUES(0,20,85,0);
INSERT INTO "histories" VALUES(0,21,87,0);
INSERT INTO "histories" VALUES(0,22,95,0);
INSERT INTO "histories" VALUES(0,23,102,0);
INSERT INTO "histories" VALUES(0,24,114,0);
INSERT INTO "histories" VALUES(0,25,119,0);
INSERT INTO "histories" VALUES(0,26,124,0);
INSERT INTO "histories" VALUES(0,27,129,0);
INSERT INTO "histories" VALUES(1,0,29,0);
INSERT INTO "histories" VALUES(1,1,38,0);
INSERT INTO "histories" VALUES(1,2,39,0);
INSERT INTO "histories" VALUES(1,3,41,0);
INSERT INTO "histories" VALUES(2,0,61,0);
INSERT INTO "histories" VALUES(2,1,70,0);
INSERT INTO "histories" VALUES(2,2,71,0);
INSERT INTO "histories" VALUES(2,3,73,0);
INSERT INTO "histories" VALUES(2,4,76,0);
INSERT INTO "histories" VALUES(2,5,78,0);
INSERT INTO "histories" VALUES(3,0,92,0);
INSERT INTO "histories" VALUES(3,1,106,0);
INSERT INTO "histories" VALUES(3,2,107,0);
INSERT INTO "histories" VALUES(3,3,133,0);
INSERT INTO "histories" VALUES(4,0,3,0);
INSERT INTO "histories" VALUES(4,1,99,0);
INSERT INTO "histories" VALUES(4,2,111,0);
INSERT INTO "histories" VALUES(4,3,112,0);
CREATE TABLE mail (
    event INTEGER PRIMARY KEY REFERENCES events,
    recipient INTEGER NOT NULL REFERENCES agents,
    urgency TEXT NOT NULL,
    asker TEXT
);
INSERT INTO "mail" VALUES(117,4,'message',NULL);
INSERT INTO "mail" VALUES(122,4,'message',NULL);
INSERT INTO "mail" VALUES(127,1,'message',NULL);
INSERT INTO "mail" VALUES(137,0,'result',NULL);
CREATE TABLE rewound_events (
    seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, rewind_seq INTEGER NOT NULL
);
CREATE TABLE script_values (
    agent INTEGER NOT NULL REFERENCES agents,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (agent, key)
);
INSERT INTO "script_values" VALUES(0,'plan','{"steps":[1,2]}');
CREATE TABLE snapshot_rows (
    id INTEGER PRIMARY KEY, table_name TEXT NOT NULL, data BLOB NOT NULL, added_seq INTEGER NOT NULL,
    removed_seq INTEGER
);
INSERT INTO "snapshot_rows" VALUES(1,'agents',X'9300DA01087B2270617468223A222F726F6F74222C227468726561645F6964223A2236326632373664382D626231382D346631392D386665352D303237663962393531613637222C226E69636B6E616D65223A22526F6F74222C22726F6C65223A2264656661756C74222C226D6F64656C223A22637573746F6D3A6D6F64656C222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C227065726D697373696F6E73223A7B226D6F6465223A22776F726B73706163652D7772697465222C227772697461626C655F726F6F7473223A5B5D2C226E6574776F726B223A66616C73652C226D61795F657363616C617465223A747275657D2C2263686172746572223A307DA27B7D',4,15);
INSERT INTO "snapshot_rows" VALUES(2,'team',X'9201DA01107B226964223A2236326632373664382D626231382D346631392D386665352D303237663962393531613637222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C22746F6F6C5F736574223A227632222C2270726F616374697665223A66616C73652C22696E737472756374696F6E73223A6E756C6C2C227265717565737473223A302C22737061776E73223A302C227573616765223A7B22696E7075745F746F6B656E73223A302C226361636865645F746F6B656E73223A302C2263616368655F77726974655F746F6B656E73223A302C226F75747075745F746F6B656E73223A302C22726561736F6E696E675F746F6B656E73223A307D2C226C696D697473223A7B7D7D',4,15);
INSERT INTO "snapshot_rows" VALUES(3,'agents',X'9300DA01087B2270617468223A222F726F6F74222C227468726561645F6964223A2236326632373664382D626231382D346631392D386665352D303237663962393531613637222C226E69636B6E616D65223A22526F6F74222C22726F6C65223A2264656661756C74222C226D6F64656C223A22637573746F6D3A6D6F64656C222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C227065726D697373696F6E73223A7B226D6F6465223A22776F726B73706163652D7772697465222C227772697461626C655F726F6F7473223A5B5D2C226E6574776F726B223A66616C73652C226D61795F657363616C617465223A747275657D2C2263686172746572223A307DD96B7B22737461747573223A22636F6D706C65746564222C22616E73776572223A22466972737420616E737765722E222C22696E737472756374696F6E73223A332C226B6E6F77735F697473656C66223A747275652C22746F6C645F70726F616374697665223A66616C73657D',15,NULL);
INSERT INTO "snapshot_rows" VALUES(4,'histories',X'9400000300',15,NULL);
INSERT INTO "snapshot_rows" VALUES(5,'histories',X'9400010400',15,NULL);
INSERT INTO "snapshot_rows" VALUES(6,'histories',X'9400020800',15,NULL);
INSERT INTO "snapshot_rows" VALUES(7,'histories',X'9400030900',15,NULL);
INSERT INTO "snapshot_rows" VALUES(8,'histories',X'9400040B00',15,NULL);
INSERT INTO "snapshot_rows" VALUES(9,'team',X'9201DA010F7B226964223A2236326632373664382D626231382D346631392D386665352D303237663962393531613637222C226469726563746F7279223A222F73616D706C652D70726F6A656374222C22746F6F6C5F736574223A227632222C2270726F616374697665223A66616C73652C22696E737472756374696F6E73223A332C227265717565737473223A312C22737061776E73223A302C227573616765223A7B22696E7075745F746F6B656E73223A3135352C226361636865645F746F6B656E73223A302C2263616368655F77726974655F746F6B656E73223A302C226F75747075745F746F6B656E73223A372C22726561736F6E696E675F746F6B656E73223A307D2C226C696D697473223A7B7D7D',15,NULL);
CREATE TABLE snapshots (seq INTEGER PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "snapshots" VALUES(4,'{"seq":4,"last_seq":2,"last_change_id":0,"reverted_change_ids":[],"revert_change_ids":[]}');
INSERT INTO "snapshots" VALUES(15,'{"seq":15,"last_seq":14,"last_change_id":0,"reverted_change_ids":[],"revert_change_ids":[]}');
CREATE TABLE team (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL);
INSERT INTO "team" VALUES(1,'{"id":"62f276d8-bb18-4f19-8fe5-027f9b951a67","directory":"/sample-project","tool_set":"v2","proactive":false,"instructions":3,"requests":12,"spawns":4,"usage":{"input_tokens":3560,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":342,"reasoning_tokens":0},"limits":{}}');
CREATE TABLE thread_spawn_edges (
    parent_thread_id TEXT NOT NULL,
    child_thread_id TEXT PRIMARY KEY,
    status TEXT NOT NULL CHECK (status IN ('open', 'closed'))
) WITHOUT ROWID;
INSERT INTO "thread_spawn_edges" VALUES('62f276d8-bb18-4f19-8fe5-027f9b951a67','5710799f-cf64-4ada-a71f-04f1b960d839','open');
INSERT INTO "thread_spawn_edges" VALUES('62f276d8-bb18-4f19-8fe5-027f9b951a67','a4b4db7c-0c8f-4bdc-bc99-f4c49de481de','open');
INSERT INTO "thread_spawn_edges" VALUES('62f276d8-bb18-4f19-8fe5-027f9b951a67','e2a0d6a6-3a8b-46b2-a518-0630a480e74e','open');
INSERT INTO "thread_spawn_edges" VALUES('62f276d8-bb18-4f19-8fe5-027f9b951a67','e344aa0b-458b-4cc4-a7ff-716d1fc47c39','open');
CREATE TABLE worktrees (agent TEXT PRIMARY KEY, record BLOB NOT NULL);
COMMIT;
