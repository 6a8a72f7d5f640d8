// Draws the three canvases: the time axis, the visible tracks, and the concurrency overview.

const CANVAS_FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
const HOUR = 3_600_000;
const TICK_INTERVALS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60_000),
  HOUR,
];
const MIN_TICK_SPACING = 80;

const colorCache = new Map();

/** Returns the value of the custom property `--${name}`. Clear `colorCache` when the color scheme changes. */
function getColor(name) {
  if (!colorCache.has(name)) colorCache.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  return colorCache.get(name);
}

/** Clears the canvas and returns its context, scaled so that one unit is one CSS pixel. */
function resetCanvas(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = CANVAS_FONT;
  context.textBaseline = "middle";
  return context;
}

function computeTicks() {
  const minInterval = (getVisibleDuration() / viewport.width) * MIN_TICK_SPACING;
  const interval = TICK_INTERVALS.find((candidate) => candidate >= minInterval) ?? Math.ceil(minInterval / HOUR) * HOUR;
  const times = [];
  for (let time = Math.ceil(viewport.start / interval) * interval; time <= viewport.end; time += interval) {
    times.push(time);
  }
  return { times, decimalCount: Math.max(0, 3 - Math.floor(Math.log10(interval))) };
}

function drawAxis() {
  const context = resetCanvas(getElement("axis"));
  const { times, decimalCount } = computeTicks();
  context.fillStyle = getColor("text-muted");
  for (const time of times) {
    const label = formatTime(time, decimalCount);
    const labelWidth = context.measureText(label).width;
    context.fillText(label, clamp(timeToX(time) - labelWidth / 2, 0, viewport.width - labelWidth), 15);
  }
}

/** Draws the tracks of `visibleAgents`, offset by `scrollTop` pixels. */
function drawTracks(visibleAgents, scrollTop) {
  const context = resetCanvas(getElement("plot"));
  const height = getElement("plot").clientHeight;
  const getCenterY = (agent) => (viewport.trackIndexes.get(agent) + 0.5) * TRACK_HEIGHT - scrollTop;
  context.fillStyle = getColor("grid");
  for (const time of computeTicks().times) context.fillRect(Math.round(timeToX(time)), 0, 1, height);
  for (const agent of visibleAgents) drawCriticalSteps(context, agent, getCenterY(agent));
  for (const agent of visibleAgents) drawSegments(context, agent, getCenterY(agent));
  if (viewport.showsEdges) {
    for (const agent of visibleAgents) drawEdges(context, agent, getCenterY);
  }
  drawPauses(context, height);
}

function getBarHeight(activity) {
  if (isWorking(activity)) return TRACK_HEIGHT / 2;
  return activity === "waiting" ? 3 : 6;
}

/** Calls `callback(interval, left, right)` for each visible interval that covers a new pixel or has failed. */
function forEachVisibleInterval(intervals, callback) {
  let coveredX = -Infinity;
  for (const interval of intervals) {
    if (interval.end < viewport.start || interval.start > viewport.end) continue;
    const left = Math.max(timeToX(interval.start), -8);
    const right = Math.min(timeToX(interval.end), viewport.width + 8);
    if (right < coveredX + 0.5 && !interval.failed) continue;
    coveredX = right;
    callback(interval, left, right);
  }
}

function drawBar(context, left, width, centerY, height, radius) {
  context.beginPath();
  context.roundRect(left, centerY - height / 2, width, height, radius);
  context.fill();
}

/** Draws each critical step as an enlarged bar behind its segment, where it appears as an outline. */
function drawCriticalSteps(context, agent, centerY) {
  context.fillStyle = getColor("critical");
  forEachVisibleInterval(agent.criticalSteps, ({ activity }, left, right) => {
    drawBar(context, left - 1.5, right - left + 3, centerY, getBarHeight(activity) + 6, 3);
  });
}

function drawSegments(context, agent, centerY) {
  function drawSegment({ activity, label, failed }, left, right) {
    const exactWidth = right - left;
    const gap = exactWidth > 4 ? 1 : 0;
    const width = Math.max(exactWidth - gap, 2);
    const height = getBarHeight(activity);
    context.fillStyle = getColor(failed ? "failed" : activity);
    if (activity === "tool" && exactWidth < 1 && !failed) {
      drawBar(context, left, width, centerY + height / 4, height / 2, 0);
    } else {
      drawBar(context, left, width, centerY, height, width > 4 ? 2 : 0);
    }
    if (activity === "tool" && width > 48) {
      drawBarLabel(context, label.replace(/^exec_command /, ""), left, width, centerY);
    }
  }

  // Tool calls are often much narrower than a pixel, so they are drawn as half-height marks over the other bars.
  const toolSegments = agent.segments.filter((segment) => segment.activity === "tool");
  const otherSegments = agent.segments.filter((segment) => segment.activity !== "tool");
  const failedSegments = agent.segments.filter((segment) => segment.failed);
  for (const segments of [otherSegments, toolSegments, failedSegments]) forEachVisibleInterval(segments, drawSegment);
}

function drawBarLabel(context, label, left, width, centerY) {
  const maxLength = Math.floor(((width - 16) / context.measureText(label).width) * label.length);
  const text = maxLength < label.length ? `${label.slice(0, maxLength)}…` : label;
  context.fillStyle = getColor("card");
  context.fillText(text, Math.max(left, 0) + 5, centerY + 0.5, width - 8);
}

/**
 * Draws an arrow for each edge of `agent` whose other track is above the agent's.
 * A parent of thousands of agents therefore draws only the edges whose child track is visible.
 */
function drawEdges(context, agent, getCenterY) {
  const trackIndex = viewport.trackIndexes.get(agent);
  context.globalAlpha = viewport.tracks.length > 40 ? 0.5 : 0.8;
  for (const { kind, sender, recipient, time } of agent.edges) {
    const otherAgent = sender === agent ? recipient : sender;
    const isLowerTrack = viewport.trackIndexes.get(otherAgent) < trackIndex;
    if (!isLowerTrack || !isTimeVisible(time)) continue;
    const x = Math.round(timeToX(time)) + 0.5;
    const direction = recipient === agent ? 1 : -1;
    const tailY = Math.max(getCenterY(sender), -TRACK_HEIGHT);
    const headY = Math.max(getCenterY(recipient) - (direction * TRACK_HEIGHT) / 5, -TRACK_HEIGHT);
    context.fillStyle = getColor(kind);
    context.fillRect(x - 0.5, tailY, 1, headY - direction * 6 - tailY);
    context.beginPath();
    context.arc(x, tailY, 2, 0, 2 * Math.PI);
    context.moveTo(x, headY);
    context.lineTo(x - 3.5, headY - direction * 7);
    context.lineTo(x + 3.5, headY - direction * 7);
    context.fill();
  }
  context.globalAlpha = 1;
}

/** Draws a dashed line at each pause. A label that would overlap the previous one is omitted. */
function drawPauses(context, height) {
  let previousLabelRight = 0;
  context.strokeStyle = getColor("text-muted");
  context.fillStyle = getColor("text-muted");
  context.setLineDash([3, 4]);
  for (const [time, idleSeconds] of team.pauses) {
    if (!isTimeVisible(time)) continue;
    const x = Math.round(timeToX(time)) + 0.5;
    context.beginPath();
    context.moveTo(x, 0);
    context.lineTo(x, height);
    context.stroke();
    const label = `idle for ${formatDuration(idleSeconds * 1000)}`;
    const labelWidth = context.measureText(label).width;
    const labelLeft = x + 5 + labelWidth > viewport.width ? x - 5 - labelWidth : x + 5;
    if (labelLeft < previousLabelRight) continue;
    context.fillText(label, labelLeft, height - 12);
    previousLabelRight = labelLeft + labelWidth;
  }
}

/** Draws the peak concurrency in each device-pixel column of the full run, and dims the columns outside the viewport. */
function drawOverview() {
  const context = resetCanvas(getElement("overview"));
  const height = getElement("overview").clientHeight;
  const columnCount = Math.floor(getPlotWidth() * devicePixelRatio);
  let sampleIndex = 0;
  let currentCount = 0;
  context.fillStyle = getColor("thinking");
  for (let column = 0; column < columnCount; column++) {
    const columnEnd = ((column + 1) / columnCount) * TOTAL_DURATION;
    let columnPeak = currentCount;
    while (sampleIndex < concurrency.length && concurrency[sampleIndex][0] < columnEnd) {
      currentCount = concurrency[sampleIndex][1];
      columnPeak = Math.max(columnPeak, currentCount);
      sampleIndex++;
    }
    const isVisible = columnEnd > viewport.start && columnEnd - TOTAL_DURATION / columnCount < viewport.end;
    context.globalAlpha = isVisible ? 0.6 : 0.15;
    const left = (Math.round(PLOT_MARGIN * devicePixelRatio) + column) / devicePixelRatio;
    context.fillRect(left, height, 1 / devicePixelRatio, (-columnPeak / (peakConcurrency || 1)) * (height - 2));
  }
}
