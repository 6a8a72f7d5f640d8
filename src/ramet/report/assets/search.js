// Search in all transcripts and agent paths, and the matches panel.

const SEARCH_SLICE_MILLISECONDS = 30;
const EXCERPT_LENGTH = 160;
const EXCERPT_CONTEXT_LENGTH = 40;

/** The current query as a case-insensitive pattern with one capture group, or null. */
let searchPattern = null;
const searchState = {
  /** Resolves when the search for the current query has ended. */
  completion: Promise.resolve(),
  matches: [],
  /** The index of the match that was opened last, or -1. */
  openIndex: -1,
};

/** Returns `text` as a fragment in which each search match is a `mark` element. */
function highlightMatches(text) {
  const fragment = new DocumentFragment();
  const parts = searchPattern ? text.split(searchPattern) : [text];
  parts.forEach((part, index) => fragment.append(index % 2 ? createElement("mark", part) : part));
  return fragment;
}

/** Returns whether `text` has a search match after `index`, including one that starts just before it. */
function hasMatchAfter(text, index) {
  return Boolean(searchPattern?.test(text.slice(index - searchPattern.source.length)));
}

function compileQuery(query) {
  if (!query.trim()) return null;
  const escapedQuery = query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(${escapedQuery})`, "i");
}

function* findMatches(agent, pattern) {
  if (pattern.test(agent.path)) yield { agent, text: agent.path };
  for (const entry of getEntries(agent)) {
    const text = [entry.text, entry.output, entry.diff, entry.title].find((field) => field && pattern.test(field));
    if (text) yield { agent, entry, text };
  }
}

/** Searches for `query`, yielding to the event loop between time slices. A newer search cancels this one. */
async function runSearch(query) {
  const pattern = compileQuery(query);
  searchPattern = pattern;
  setMatches([]);
  await documentLoaded;
  if (searchPattern !== pattern) return;
  if (!pattern) {
    clearMatches();
    return;
  }
  const matches = [];
  let sliceStart = performance.now();
  for (const agent of agents) {
    for (const match of findMatches(agent, pattern)) matches.push(match);
    if (performance.now() - sliceStart < SEARCH_SLICE_MILLISECONDS) continue;
    await new Promise((resolve) => setTimeout(resolve));
    if (searchPattern !== pattern) return;
    sliceStart = performance.now();
  }
  showMatches(matches);
}

function setMatches(matches, openIndex = -1) {
  Object.assign(searchState, { matches, openIndex });
  getElement("match-buttons").hidden = !matches.length;
  getElement("match-position").value = openIndex < 0 ? "" : `${openIndex + 1} of ${formatCount(matches.length)}`;
}

/** The transcript is not rendered again, so it keeps its scroll position, its open entries and the focus. */
function clearMatches() {
  listState.matchingAgents = null;
  updateTracks();
  scrollTrackIntoView(listState.selectedAgent);
  for (const mark of getElement("transcript").querySelectorAll("mark")) mark.replaceWith(...mark.childNodes);
  getTab("matches").hidden = true;
  if (isPanelShown("matches")) showPanel("transcript");
}

function showMatches(matches) {
  setMatches(matches);
  listState.matchingAgents = new Set(matches.map((match) => match.agent));
  updateTracks();
  const matchCountText = formatCount(matches.length, "match", "matches");
  const agentCountText = formatCount(listState.matchingAgents.size, "agent");
  const panel = getElement("matches");
  panel.replaceChildren(
    createElement("h2.panel-header", `${matchCountText} in ${agentCountText}`),
    createPagedList(matches, createMatchElement),
  );
  panel.scrollTop = 0;
  getTab("matches").hidden = false;
  showPanel("matches");
}

function createMatchElement(match) {
  const { agent, entry, text } = match;
  const startIndex = Math.max(0, text.search(searchPattern) - EXCERPT_CONTEXT_LENGTH);
  const endIndex = startIndex + EXCERPT_LENGTH;
  const excerpt = `${startIndex ? "…" : ""}${text.slice(startIndex, endIndex)}${endIndex < text.length ? "…" : ""}`;
  const heading = createElement(
    "span.line",
    createElement("b.path", agent.path),
    entry && createElement("span.timing", `${entry.kind} · ${formatTime(entry.time)}`),
  );
  const body = createElement("span.muted", highlightMatches(excerpt));
  return createButton("match", () => openMatch(searchState.matches.indexOf(match)), heading, body);
}

function openMatch(index) {
  const { matches } = searchState;
  setMatches(matches, index);
  openAgent(matches[index].agent, matches[index].entry);
}

/** Opens the next match if `offset` is 1, and the previous one if it is -1. It wraps around at both ends. */
async function openAdjacentMatch(offset) {
  await searchState.completion;
  const { matches, openIndex } = searchState;
  const startIndex = openIndex < 0 && offset < 0 ? 0 : openIndex;
  if (matches.length) openMatch((startIndex + offset + matches.length) % matches.length);
}

function handleSearchKey(event) {
  const input = getElement("search");
  if (event.key === "/" && event.target !== input) {
    input.select();
    input.focus();
  } else if (event.key === "Enter" && !event.isComposing && event.target.matches("#search, #transcript, .target")) {
    openAdjacentMatch(event.shiftKey ? -1 : 1);
  } else if (event.key === "Escape" && input.value) {
    input.value = "";
    searchState.completion = runSearch("");
  } else {
    return;
  }
  event.preventDefault();
}

function addSearchListeners() {
  getElement("search").addEventListener("input", ({ target }) => {
    searchState.completion = runSearch(target.value);
  });
  getElement("previous-match").addEventListener("click", () => openAdjacentMatch(-1));
  getElement("next-match").addEventListener("click", () => openAdjacentMatch(1));
  addEventListener("keydown", handleSearchKey);
}
