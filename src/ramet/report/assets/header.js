// The page header with the team's totals, and the timeline's legend.

function formatTeamState() {
  if (team.isLive) return "still running when this was written";
  return agents.some((agent) => agent.state === "suspended") ? "suspended" : "";
}

function renderHeader() {
  const title = team.title || team.id;
  const startDate = new Date(team.startedAt * 1000);
  const startText = startDate.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const failedCount = agents.filter((agent) => agent.phase === "failed").length;
  const totals = {
    Time: formatDuration(team.duration),
    Agents: formatCount(agents.length),
    ...(failedCount && { Failed: formatCount(failedCount) }),
    Requests: formatCount(team.requestCount),
    Tokens: team.tokens[1],
    Cached: team.cached[1],
    Cost: team.cost[1],
  };
  document.title = `${title} · ramet`;
  getElement("title").textContent = title;
  getElement("title").title = title;
  getElement("metadata").textContent = [formatTeamState(), startText, team.directory, team.id]
    .filter(Boolean)
    .join(" · ");
  for (const [name, value] of Object.entries(totals)) {
    getElement("totals").append(createElement("div", createElement("dt", name), createElement("dd", value)));
  }
  getElement("peak-concurrency").textContent = `Working, peak ${formatCount(peakConcurrency)}`;
}

/** Lists only the activities and edge kinds that occur in this team. */
function renderLegend() {
  const segments = agents.flatMap((agent) => agent.segments);
  const activities = new Set(segments.map((segment) => segment.activity));
  const edgeKinds = new Set(team.edges.map(([kind]) => kind));
  const appendItem = (label, colorName, shape) =>
    getElement("legend").append(createElement("li", createSwatch(colorName, shape), label));

  for (const [activity, label] of Object.entries(ACTIVITY_LABELS)) {
    if (activities.has(activity)) appendItem(label, activity, isWorking(activity) ? "" : "thin");
  }
  if (segments.some((segment) => segment.failed)) appendItem("Failed", "failed");
  appendItem("Critical path", "critical", "outline");
  for (const [kind, label] of Object.entries(EDGE_LABELS)) {
    if (edgeKinds.has(kind)) appendItem(label, kind, "arrow");
  }
}
