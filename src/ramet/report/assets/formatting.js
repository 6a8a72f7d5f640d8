// Formats counts, durations and timeline times.

/** Formats `count` with thousands separators, followed by the matching form of the noun if one is passed. */
function formatCount(count, singular, plural = `${singular}s`) {
  const digits = count.toLocaleString("en");
  if (!singular) return digits;
  return `${digits} ${count === 1 ? singular : plural}`;
}

function formatDuration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)}ms`;
  if (milliseconds < 59_950) return `${(milliseconds / 1000).toFixed(1)}s`;
  const seconds = Math.round(milliseconds / 1000);
  const minutes = Math.floor(seconds / 60);
  const padToTwoDigits = (value) => String(value).padStart(2, "0");
  if (minutes < 60) return `${minutes}m${padToTwoDigits(seconds % 60)}s`;
  return `${Math.floor(minutes / 60)}h${padToTwoDigits(minutes % 60)}m`;
}

/** Formats a timeline time as `M:SS.f` or `H:MM:SS.f`. */
function formatTime(milliseconds, decimalCount = 1) {
  const [minutesAndSeconds, fraction] = new Date(milliseconds).toISOString().slice(14, 23).split(".");
  const hours = Math.floor(milliseconds / 3_600_000);
  const integerPart = hours ? `${hours}:${minutesAndSeconds}` : minutesAndSeconds.replace(/^0/, "");
  return decimalCount ? `${integerPart}.${fraction.slice(0, decimalCount)}` : integerPart;
}

const formatState = (agent) => agent.state.replace("_", " ");
