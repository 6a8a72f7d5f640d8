// Element factories. Team data enters the document only as text nodes, never as HTML.

const LIST_PAGE_SIZE = 200;

const getElement = (id) => document.getElementById(id);

/** Creates an element from a `tag.class1.class2` selector. Falsy children are skipped. */
function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  if (classNames.length) element.className = classNames.join(" ");
  element.append(...children.filter(Boolean));
  return element;
}

function createButton(className, onClick, ...children) {
  const button = createElement(`button.${className}`, ...children);
  button.addEventListener("click", onClick);
  return button;
}

/** Points the element's `--color` at the custom property `--${colorName}`, and returns the element. */
function setColor(element, colorName) {
  element.style.setProperty("--color", `var(--${colorName})`);
  return element;
}

const createSwatch = (colorName, shape = "") => setColor(createElement(`i.swatch.${shape}`), colorName);

/** Creates a `details` element that calls `createBody` when it is first opened. */
function createLazyDetails(classNames, summaryChildren, createBody, isOpen = false) {
  const details = createElement(`details.${classNames}`, createElement("summary.line", ...summaryChildren));
  const appendBody = () => details.append(...createBody().filter(Boolean));
  if (isOpen) {
    details.open = true;
    appendBody();
  } else {
    details.addEventListener("toggle", appendBody, { once: true });
  }
  return details;
}

/** Creates a list that renders one page around `items[centerIndex]`, with buttons that render the adjacent pages. */
function createPagedList(items, renderItem, centerIndex = 0) {
  const renderPage = (startIndex) => items.slice(Math.max(startIndex, 0), startIndex + LIST_PAGE_SIZE).map(renderItem);

  function createPreviousButton(endIndex) {
    if (endIndex <= 0) return null;
    const startIndex = endIndex - LIST_PAGE_SIZE;
    const showPage = ({ currentTarget }) =>
      currentTarget.replaceWith(...[createPreviousButton(startIndex), ...renderPage(startIndex)].filter(Boolean));
    return createButton("more", showPage, `${formatCount(endIndex)} earlier`);
  }

  function createNextButton(startIndex) {
    if (startIndex >= items.length) return null;
    const endIndex = startIndex + LIST_PAGE_SIZE;
    const showPage = ({ currentTarget }) =>
      currentTarget.replaceWith(...[...renderPage(startIndex), createNextButton(endIndex)].filter(Boolean));
    return createButton("more", showPage, `${formatCount(items.length - startIndex)} more`);
  }

  const firstIndex = Math.max(0, centerIndex - LIST_PAGE_SIZE / 2);
  return createElement(
    "div",
    createPreviousButton(firstIndex),
    ...renderPage(firstIndex),
    createNextButton(firstIndex + LIST_PAGE_SIZE),
  );
}
