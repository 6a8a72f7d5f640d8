// Pointer, wheel and keyboard input on the timeline, and its tooltip.

const HIT_TOLERANCE = 3;

const zoomIn = () => zoomBy(2);
const zoomOut = () => zoomBy(1 / 2);
const zoomToFit = () => setVisibleRange(0, TOTAL_DURATION);

const KEY_HANDLERS = {
  ArrowUp: () => moveSelection(-1),
  ArrowDown: () => moveSelection(+1),
  Enter: () => openAgent(listState.selectedAgent),
  ArrowLeft: () => panBy(-80),
  ArrowRight: () => panBy(+80),
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: zoomToFit,
};

const getPlotX = (clientX) => clientX - getElement("plot").getBoundingClientRect().left;

/**
 * Returns the agent and the segment under the pointer. A working segment that is too narrow to hit exactly takes
 * precedence over a wide one. A failed segment takes precedence over both, because it is drawn on top.
 */
function hitTest(event) {
  const y = event.clientY - getElement("rows").getBoundingClientRect().top;
  const agent = viewport.tracks[Math.floor(y / TRACK_HEIGHT)];
  const x = getPlotX(event.clientX);
  if (!agent || x < 0 || x > viewport.width) return { agent };
  const getDistance = ({ start, end }) => Math.max(timeToX(start) - x, x - timeToX(end), 0);
  const isNarrow = ({ activity, start, end }) => isWorking(activity) && timeToX(end) - timeToX(start) < HIT_TOLERANCE;
  const candidates = agent.segments
    .filter((segment) => getDistance(segment) <= HIT_TOLERANCE)
    .sort((left, right) => getDistance(left) - getDistance(right));
  const isFailedHit = (segment) => segment.failed && (isNarrow(segment) || getDistance(segment) === 0);
  const segment = candidates.find(isFailedHit) ?? candidates.find(isNarrow) ?? candidates[0];
  return { agent, segment, isOnPlot: true };
}

function getTooltipLines({ agent, segment, isOnPlot }) {
  if (!agent || (isOnPlot && !segment)) return [];
  if (!segment) return [`${agent.path} · ${formatState(agent)}`, agent.description, agent.detail];
  const { activity, start, end, seq, label, failed } = segment;
  const isCritical = agent.criticalSteps.some((step) => step.seq === seq && step.start === start);
  return [
    `${ACTIVITY_LABELS[activity]} for ${formatDuration(end - start)}${failed ? ", failed" : ""}`,
    label,
    `${agent.path} at ${formatTime(start)}${isCritical ? ", on the critical path" : ""}`,
  ];
}

function updateTooltip(event) {
  const lines = event.buttons || event.pointerType === "touch" ? [] : getTooltipLines(hitTest(event));
  const tooltip = getElement("tooltip");
  tooltip.hidden = !lines.length;
  tooltip.replaceChildren(...lines.filter(Boolean).map((line) => createElement("p", line)));
  tooltip.style.left = "0"; // The previous position must not constrain the width that is measured next.
  tooltip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}

function handleTrackClick(event) {
  const { agent, segment } = hitTest(event);
  if (agent) openAgent(agent, segment?.seq);
}

function handleTrackDoubleClick(event) {
  const { segment } = hitTest(event);
  if (!segment) return;
  const padding = (segment.end - segment.start) / 4 + 5;
  setVisibleRange(segment.start - padding, segment.end + padding);
}

function handleWheel(event) {
  if (event.ctrlKey || event.metaKey) {
    zoomBy(2 ** clamp(-event.deltaY / 60, -0.6, 0.6), xToTime(getPlotX(event.clientX)));
    event.preventDefault();
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    panBy(event.deltaX);
    event.preventDefault();
  }
}

function handleKeyDown(event) {
  const handler = KEY_HANDLERS[event.key];
  if (!handler || event.ctrlKey || event.metaKey || event.altKey) return;
  handler();
  event.preventDefault();
}

function addTrackListeners() {
  agentList.addEventListener("scroll", requestRedraw);
  agentList.addEventListener("pointermove", updateTooltip);
  for (const eventName of ["pointerleave", "pointerdown", "wheel"]) {
    agentList.addEventListener(eventName, hideTooltip, { passive: true });
  }
  addGestureListeners(agentList, {
    onDrag: ({ previousX, x }) => panBy(previousX - x),
    onPinch: ({ factor, x }) => zoomBy(factor, xToTime(getPlotX(x))),
    onClick: handleTrackClick,
  });
  agentList.addEventListener("dblclick", handleTrackDoubleClick);
  agentList.addEventListener("wheel", handleWheel, { passive: false });
  agentList.addEventListener("keydown", handleKeyDown);
  new ResizeObserver(requestRedraw).observe(agentList);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    colorCache.clear();
    requestRedraw();
  });
}

function addOverviewListeners() {
  const getTime = (clientX) => ((getPlotX(clientX) - PLOT_MARGIN) / getPlotWidth()) * TOTAL_DURATION;
  addGestureListeners(getElement("overview"), {
    onDrag({ startX, x }) {
      const times = [startX, x].map((clientX) => clamp(getTime(clientX), 0, TOTAL_DURATION));
      setVisibleRange(Math.min(...times), Math.max(...times));
    },
    onClick({ clientX }) {
      const halfDuration = getVisibleDuration() / 2;
      setVisibleRange(getTime(clientX) - halfDuration, getTime(clientX) + halfDuration);
    },
  });
}

function addToolbarListeners() {
  getElement("zoom-in").addEventListener("click", zoomIn);
  getElement("zoom-out").addEventListener("click", zoomOut);
  getElement("zoom-fit").addEventListener("click", zoomToFit);
  getElement("show-arrows").addEventListener("change", ({ target }) => {
    viewport.showsEdges = target.checked;
    requestRedraw();
  });
  getElement("only-critical").addEventListener("change", ({ target }) => {
    listState.showsCriticalOnly = target.checked;
    updateTracks();
  });
  getElement("list-header").addEventListener("click", ({ target }) => {
    listState.sortKey = target.dataset.sort ?? listState.sortKey;
    updateTracks();
  });
}
