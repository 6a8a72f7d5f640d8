// The side panel's tabs, and its critical path and changed files panels.

const MAX_LISTED_AUTHORS = 8;

/** Matches where page.css shows the timeline as a tab. */
const narrowLayout = matchMedia("(max-width: 1000px)");

const getTab = (panelName) => getElement("tabs").querySelector(`[data-panel="${panelName}"]`);

function showPanel(panelName) {
  document.querySelector("main").dataset.panel = panelName;
  for (const tab of getElement("tabs").children) tab.ariaSelected = tab.dataset.panel === panelName;
  for (const panel of document.querySelectorAll(".panel")) panel.hidden = panel.id !== panelName;
}

const isPanelShown = (panelName) => document.querySelector("main").dataset.panel === panelName;

function addTabListeners() {
  getElement("tabs").addEventListener("click", ({ target }) => {
    if (target.dataset.panel) showPanel(target.dataset.panel);
  });
  narrowLayout.addEventListener("change", () => {
    if (isPanelShown("timeline")) showPanel("transcript");
  });
}

/** Returns `[activity, duration]` for each activity on the critical path, longest first. */
function computeCriticalBreakdown() {
  const durations = new Map();
  for (const { activity, start, end } of criticalPath) {
    durations.set(activity, (durations.get(activity) ?? 0) + end - start);
  }
  return [...durations].sort(([, left], [, right]) => right - left);
}

function renderCriticalPathPanel() {
  const breakdown = computeCriticalBreakdown();
  const totalDuration = breakdown.reduce((sum, [, duration]) => sum + duration, 0);
  const agentCount = new Set(criticalPath.map((step) => step.agent)).size;

  function createBreakdownBar([activity, duration]) {
    const bar = setColor(createElement("span"), activity);
    bar.style.flex = duration / totalDuration;
    return bar;
  }

  function createBreakdownRow([activity, duration]) {
    const percentage = Math.round((100 * duration) / totalDuration);
    return createElement(
      "p.line.breakdown-row",
      createSwatch(activity),
      createElement("span", ACTIVITY_LABELS[activity]),
      createElement("span.timing", `${formatDuration(duration)} · ${percentage}%`),
    );
  }

  const minListedDuration = Math.min(10, totalDuration / 1000);
  const listedSteps = criticalPath.filter(({ start, end }) => end - start >= minListedDuration);
  getElement("critical").append(
    createElement(
      "div.panel-header",
      createElement("h2", `${formatDuration(totalDuration)} through ${formatCount(agentCount, "agent")}`),
      createElement("p.muted", "The chain of dependent steps that determined the run's duration."),
      createElement("div.breakdown-bar", ...breakdown.map(createBreakdownBar)),
      ...breakdown.map(createBreakdownRow),
    ),
    createPagedList(listedSteps, createStepElement),
  );
}

function createStepElement({ agent, activity, start, end, seq, label }) {
  const heading = createElement(
    "span.line",
    createSwatch(activity),
    createElement("span.path", agent.path),
    createElement("span.timing", formatDuration(end - start)),
  );
  const description = activity === "tool" ? label : [ACTIVITY_LABELS[activity], label].filter(Boolean).join(" · ");
  return createButton("step", () => openAgent(agent, seq), heading, createElement("span.muted", description));
}

function renderFilesPanel() {
  const { files, notes } = team.changes;
  const emptyHeading = notes.length ? "No remaining changes" : "No files changed";
  const heading = files.length ? `${formatCount(files.length, "file")} changed` : emptyHeading;
  const noteList = createPagedList(notes, (note) => createElement("p.muted", note));
  getElement("files").append(
    createElement("div.panel-header", createElement("h2", heading), noteList),
    createPagedList(files, createFileElement),
  );
  if (files.length) getTab("files").append(` (${formatCount(files.length)})`);
}

function createFileElement({ name, authors, addedLineCount, removedLineCount, diff }) {
  const summary = [
    createElement("span.path", name),
    createElement("span.added-count", `+${addedLineCount}`),
    createElement("span.removed-count", `−${removedLineCount}`),
  ];
  const authorLinks = authors
    .slice(0, MAX_LISTED_AUTHORS)
    .flatMap((path, index) => [index ? ", " : "by ", createAgentLink(path)]);
  const omittedCount = authors.length - MAX_LISTED_AUTHORS;
  return createElement(
    "div.file",
    createLazyDetails("", summary, () => [createDiffBlock(diff)]),
    createElement("p.muted", ...authorLinks, omittedCount > 0 && ` and ${formatCount(omittedCount, "other")}`),
  );
}
