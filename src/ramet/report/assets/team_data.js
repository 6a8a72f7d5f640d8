// Parses the JSON that page.py embeds, and links its agents, message edges and critical path.
// The scripts are concatenated into one, and this is the first, so the directive below applies to all of them.
"use strict";

const ACTIVITY_LABELS = {
  thinking: "Thinking",
  tool: "Tool",
  merging: "Merge queue",
  waiting: "Waiting",
  queued: "Queued",
  throttled: "Throttled",
  awaiting_approval: "Awaiting approval",
  suspended: "Suspended",
};
const EDGE_LABELS = { task: "Spawn or task", message: "Message", result: "Result", interrupt: "Interrupt" };

const isWorking = (activity) => activity === "thinking" || activity === "tool";

const team = JSON.parse(document.getElementById("team").textContent);

/** All agents in tree order. The embedded data refers to an agent by its index in this array. */
const agents = team.agents.map((agent, index) => ({
  ...agent,
  index,
  name: agent.path.split("/").at(-1),
  depth: agent.path.split("/").length - 2,
  segments: agent.segments.map(([start, end, activity, seq, label, failed]) => ({
    start,
    end,
    activity,
    seq,
    label,
    failed,
  })),
  edges: [],
  criticalSteps: [],
}));
const agentsByPath = new Map(agents.map((agent) => [agent.path, agent]));

for (const [kind, senderIndex, recipientIndex, time] of team.edges) {
  const edge = { kind, sender: agents[senderIndex], recipient: agents[recipientIndex], time };
  edge.sender.edges.push(edge);
  edge.recipient.edges.push(edge);
}

const criticalPath = team.criticalPath.map(([agentIndex, start, end, activity, seq, label]) => ({
  agent: agents[agentIndex],
  start,
  end,
  activity,
  seq,
  label,
}));
for (const step of criticalPath) step.agent.criticalSteps.push(step);

/** Returns `[time, count]` for each time at which the number of working agents changes, in time order. */
function computeConcurrency() {
  const deltasByTime = new Map();
  for (const { start, end, activity } of agents.flatMap((agent) => agent.segments)) {
    if (!isWorking(activity)) continue;
    deltasByTime.set(start, (deltasByTime.get(start) ?? 0) + 1);
    deltasByTime.set(end, (deltasByTime.get(end) ?? 0) - 1);
  }
  const samples = [];
  let count = 0;
  for (const [time, delta] of [...deltasByTime].sort(([left], [right]) => left - right)) {
    count += delta;
    samples.push([time, count]);
  }
  return samples;
}

const concurrency = computeConcurrency();
const peakConcurrency = concurrency.reduce((peak, [, count]) => Math.max(peak, count), 0);

/** Resolves when the browser has parsed the transcripts that follow this script in the page. */
const documentLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

const getTranscriptScript = (agent) => document.getElementById(`transcript-${agent.index}`);

/** A data element is complete once the parser has created the element after it. */
const isTranscriptLoaded = (agent) => Boolean(getTranscriptScript(agent)?.nextElementSibling);

/** Returns the agent's transcript entries, which are parsed on first use. */
function getEntries(agent) {
  agent.entries ??= JSON.parse(getTranscriptScript(agent)?.textContent ?? "[]");
  return agent.entries;
}
