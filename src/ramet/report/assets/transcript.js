// The transcript panel. Its entries are the `PageEntry` structs of transcript_entries.py.

const PREVIEW_LENGTH = 4000;
const MIN_HIDDEN_LENGTH = 500;
const MIN_DISPLAYED_DELAY = 50;
const DIFF_HEADER_PATTERN = /^(@@|diff |(---|\+\+\+) ("?[ab]\/|\/dev\/null))/;
const DIFF_LINE_CLASSES = { "+": "added", "-": "removed" };

/** Creates a block with a preview of `text` and a button that expands it, unless the rest contains a search match. */
function createTextBlock(selector, text, renderText = highlightMatches) {
  if (!text) return null;
  const hiddenLength = text.length - PREVIEW_LENGTH;
  if (hiddenLength < MIN_HIDDEN_LENGTH || hasMatchAfter(text, PREVIEW_LENGTH)) {
    return createElement(selector, renderText(text));
  }
  const block = createElement(selector, renderText(text.slice(0, PREVIEW_LENGTH)));
  const showFullText = () => block.replaceChildren(renderText(text));
  block.append(createButton("more", showFullText, `${formatCount(hiddenLength)} more characters`));
  return block;
}

function renderDiffLines(diff) {
  const fragment = new DocumentFragment();
  for (const line of diff.replace(/\n$/, "").split("\n")) {
    const className = DIFF_HEADER_PATTERN.test(line) ? "hunk" : (DIFF_LINE_CLASSES[line[0]] ?? "context");
    fragment.append(createElement(`span.${className}`, highlightMatches(line || " ")));
  }
  return fragment;
}

const createDiffBlock = (diff) => createTextBlock("pre.diff", diff, renderDiffLines);

/** The image data is at the end of the page, so it is inserted once the page has loaded. A click enlarges it. */
function createImageFigure([digest, name]) {
  const caption = createElement("figcaption.muted", name);
  const figure = createElement("figure", caption);
  documentLoaded.then(() => {
    const dataElement = getElement(`image-${digest}`);
    if (!dataElement) {
      caption.append(" (left out to limit the size of this report)");
      return;
    }
    const image = Object.assign(createElement("img"), { src: JSON.parse(dataElement.textContent), alt: name });
    figure.prepend(createButton("image", () => figure.classList.toggle("enlarged"), image));
  });
  return figure;
}

const createImageList = ({ images }) => images && createElement("div.images", ...images.map(createImageFigure));

const createAgentLink = (path) => createButton("link", () => openAgent(agentsByPath.get(path)), path);

function formatEntryTiming({ kind, time, endTime, status }) {
  const parts = status ? [status] : [];
  if (endTime - time >= MIN_DISPLAYED_DELAY) {
    parts.push(`${kind === "call" ? "took" : "read after"} ${formatDuration(endTime - time)}`);
  }
  return [...parts, formatTime(time)].join(" · ");
}

function createEntryElement(entry, isTarget) {
  const classNames = ["entry", entry.kind, entry.failed && "failed", isTarget && "target"].filter(Boolean).join(".");
  const heading = [
    createElement("span.title", highlightMatches(entry.title)),
    entry.sender && createAgentLink(entry.sender),
    createElement("span.timing", formatEntryTiming(entry)),
  ];
  if (["call", "note", "reasoning"].includes(entry.kind)) {
    const createBody = () => [
      createTextBlock("pre", entry.text),
      createTextBlock("pre", entry.output),
      createDiffBlock(entry.diff),
      createImageList(entry),
    ];
    return createLazyDetails(classNames, heading, createBody, isTarget || Boolean(entry.images));
  }
  return createElement(
    `div.${classNames}`,
    createElement("div.line", ...heading),
    createTextBlock("div.text", entry.text),
    createImageList(entry),
    createTextBlock("div.text.muted", entry.output),
  );
}

function findTargetEntry(entries, target) {
  if (typeof target !== "number") return target;
  return entries.find((entry) => entry.seq >= target) ?? entries.at(-1);
}

/**
 * Renders the agent's transcript, scrolled to the optional `target`.
 * `target` is an entry, or an event's seq, which selects the first entry at or after that event.
 * Resolves to the element that should get the focus.
 */
async function renderTranscript(agent, target) {
  if (!isTranscriptLoaded(agent)) await documentLoaded;
  if (agent !== listState.selectedAgent) return null;
  const entries = getEntries(agent);
  const targetEntry = findTargetEntry(entries, target);
  const summary = [
    formatState(agent),
    formatDuration(agent.elapsed),
    formatCount(agent.requestCount, "request"),
    formatCount(agent.callCount, "call"),
    `${agent.tokens[1]} tokens`,
  ];
  const panel = getElement("transcript");
  panel.replaceChildren(
    createElement(
      "div.panel-header",
      createElement("h2", agent.path),
      createElement("p.muted", agent.description),
      createElement("p.muted", summary.join(" · ")),
    ),
    createPagedList(entries, (entry) => createEntryElement(entry, entry === targetEntry), entries.indexOf(targetEntry)),
  );
  const targetElement = panel.querySelector(".target");
  const scrollTarget = panel.querySelector(".target mark") ?? targetElement;
  panel.scrollTop = scrollTarget ? scrollTarget.offsetTop - panel.clientHeight / 3 : 0;
  if (targetElement) targetElement.tabIndex = -1;
  return targetElement ?? panel;
}
