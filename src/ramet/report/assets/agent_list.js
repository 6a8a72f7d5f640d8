// The virtualized list of agents: selection, filtering, sorting, and the redraw of its rows and canvases.

const INDENT_WIDTH = 14;
const NAME_END_LENGTH = 7;

const agentList = getElement("agent-list");
const listState = {
  selectedAgent: agents[0],
  /** A `data-sort` value of the header. The empty string means tree order. */
  sortKey: "",
  showsCriticalOnly: false,
  /** The set of agents that match the search, or null if there is no search. */
  matchingAgents: null,
};
const rowsByAgent = new Map();
let pendingFrameId = 0;

function setListDimensions() {
  const estimateNameWidth = ({ name, depth }) => 7 * name.length + INDENT_WIDTH * depth;
  const maxNameWidth = agents.reduce((maximum, agent) => Math.max(maximum, estimateNameWidth(agent)), 0);
  getElement("timeline").style.setProperty("--track-height", `${TRACK_HEIGHT}px`);
  getElement("timeline").style.setProperty("--name-width", `${clamp(maxNameWidth + 44, 140, 300)}px`);
}

function requestRedraw() {
  pendingFrameId ||= requestAnimationFrame(drawTimeline);
}

function drawTimeline() {
  pendingFrameId = 0;
  const axisBounds = getElement("axis").getBoundingClientRect();
  const scrollTop = agentList.scrollTop;
  viewport.width = axisBounds.width;
  getElement("plot").style.left = `${axisBounds.left - agentList.getBoundingClientRect().left}px`;
  getElement("plot").style.width = `${axisBounds.width}px`;
  const startIndex = Math.floor(scrollTop / TRACK_HEIGHT);
  const endIndex = Math.ceil((scrollTop + agentList.clientHeight) / TRACK_HEIGHT);
  const visibleAgents = viewport.tracks.slice(startIndex, endIndex);
  syncRows(new Set(visibleAgents));
  drawAxis();
  drawTracks(visibleAgents, scrollTop);
  drawOverview();
}

/** Adds and removes row elements so that only the agents in the set `visibleAgents` have one. */
function syncRows(visibleAgents) {
  for (const [agent, row] of rowsByAgent) {
    if (visibleAgents.has(agent)) continue;
    row.remove();
    rowsByAgent.delete(agent);
  }
  for (const agent of visibleAgents) {
    if (!rowsByAgent.has(agent)) rowsByAgent.set(agent, getElement("rows").appendChild(createRow(agent)));
    rowsByAgent.get(agent).ariaSelected = agent === listState.selectedAgent;
  }
}

function createRow(agent) {
  const isTreeOrder = !listState.sortKey && viewport.tracks.length === agents.length;
  const label = isTreeOrder ? agent.name : agent.path.replace(/^\/(root\/)?/, "");
  const statusDot = createElement(`i.dot.${agent.phase}.${agent.state}`);
  // Long names often differ only at the end, so the ellipsis goes before it.
  const labelStart = createElement("span.start", label.slice(0, -NAME_END_LENGTH));
  const labelEnd = createElement("span.end", label.slice(-NAME_END_LENGTH));
  const nameCell = createElement("div.name", statusDot, labelStart, labelEnd);
  if (isTreeOrder) nameCell.style.paddingLeft = `${INDENT_WIDTH * (1 + Math.min(agent.depth, 6))}px`;
  const timeCell = createElement("div.metric", formatDuration(agent.elapsed));
  const usageCells = [agent.tokens, agent.cached, agent.cost].map(([value, text]) =>
    createElement(value === null ? "div.metric.unknown" : "div.metric", text),
  );
  const row = createElement("div.row", nameCell, createElement("div"), timeCell, ...usageCells);
  row.style.top = `${viewport.trackIndexes.get(agent) * TRACK_HEIGHT}px`;
  row.role = "option";
  row.dataset.path = agent.path;
  return row;
}

/** Applies the filters and the sort key of `listState`, and scrolls to the top. */
function updateTracks() {
  const { sortKey, showsCriticalOnly, matchingAgents } = listState;
  const getSortValue = (agent) => (sortKey === "elapsed" ? agent.elapsed : (agent[sortKey][0] ?? -1));
  viewport.tracks = agents
    .filter((agent) => !showsCriticalOnly || agent.criticalSteps.length)
    .filter((agent) => !matchingAgents || matchingAgents.has(agent));
  if (sortKey) viewport.tracks.sort((left, right) => getSortValue(right) - getSortValue(left));
  viewport.trackIndexes = new Map(viewport.tracks.map((agent, index) => [agent, index]));
  for (const button of getElement("list-header").querySelectorAll("button")) {
    button.ariaPressed = button.dataset.sort === sortKey;
  }
  getElement("rows").style.height = `${viewport.tracks.length * TRACK_HEIGHT}px`;
  agentList.scrollTop = 0;
  syncRows(new Set());
  drawTimeline();
}

function scrollTrackIntoView(agent) {
  const top = viewport.trackIndexes.get(agent) * TRACK_HEIGHT;
  const bottom = top + TRACK_HEIGHT;
  if (top < agentList.scrollTop) agentList.scrollTop = top;
  if (bottom > agentList.scrollTop + agentList.clientHeight) agentList.scrollTop = bottom - agentList.clientHeight;
  requestRedraw();
}

/** Selects `agent` and renders its transcript. See `renderTranscript` for `target` and the result. */
function selectAgent(agent, target) {
  listState.selectedAgent = agent;
  scrollTrackIntoView(agent);
  if (!narrowLayout.matches) showPanel("transcript");
  return renderTranscript(agent, target);
}

/** As `selectAgent`, but shows the transcript in every layout. It gets the focus, unless the visible list has it. */
async function openAgent(agent, target) {
  showPanel("transcript");
  const focusTarget = await selectAgent(agent, target);
  if (narrowLayout.matches || document.activeElement !== agentList) focusTarget?.focus({ preventScroll: true });
}

function moveSelection(offset) {
  const agent = viewport.tracks[(viewport.trackIndexes.get(listState.selectedAgent) ?? -1) + offset];
  if (agent) selectAgent(agent);
}
