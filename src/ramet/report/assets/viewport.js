// The timeline's viewport: the visible time range, the listed agents, and the mapping between time and pixels.

const TRACK_HEIGHT = agents.length <= 16 ? 38 : 26;
const PLOT_MARGIN = 10;
const TOTAL_DURATION = Math.max(team.duration, 1);
const MIN_VISIBLE_DURATION = 10;

const viewport = {
  start: 0,
  end: TOTAL_DURATION,
  width: 1,
  /** The agents that pass the filters, in display order. Each has one track. */
  tracks: [],
  trackIndexes: new Map(),
  showsEdges: true,
};

const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(value, maximum));

const getVisibleDuration = () => viewport.end - viewport.start;
const getPlotWidth = () => viewport.width - 2 * PLOT_MARGIN;
const isTimeVisible = (time) => viewport.start <= time && time <= viewport.end;

const timeToX = (time) => PLOT_MARGIN + ((time - viewport.start) / getVisibleDuration()) * getPlotWidth();
const xToTime = (x) => viewport.start + ((x - PLOT_MARGIN) / getPlotWidth()) * getVisibleDuration();

/** Shows the time range from `start` to `end`, shifted and clamped to lie within the run. */
function setVisibleRange(start, end) {
  const duration = Math.min(Math.max(end - start, MIN_VISIBLE_DURATION), TOTAL_DURATION);
  viewport.start = clamp(start, 0, TOTAL_DURATION - duration);
  viewport.end = viewport.start + duration;
  requestRedraw();
}

/** Zooms in by `factor`, keeping `anchorTime` at the same x position. */
function zoomBy(factor, anchorTime = (viewport.start + viewport.end) / 2) {
  const scale = Math.max(1 / factor, MIN_VISIBLE_DURATION / getVisibleDuration());
  setVisibleRange(anchorTime - (anchorTime - viewport.start) * scale, anchorTime + (viewport.end - anchorTime) * scale);
}

function panBy(pixels) {
  const timeOffset = xToTime(pixels) - xToTime(0);
  setVisibleRange(viewport.start + timeOffset, viewport.end + timeOffset);
}
