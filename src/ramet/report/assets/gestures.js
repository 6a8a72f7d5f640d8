// Recognizes clicks, horizontal drags and pinches in pointer events. Positions are client coordinates.

const DRAG_THRESHOLD = 4;

/**
 * Calls `onDrag({ startX, previousX, x })` while one pointer is dragged, `onPinch({ factor, x })` while two are, and
 * `onClick(event)` for a click that was neither.
 */
function addGestureListeners(element, { onDrag, onPinch, onClick }) {
  const lastEventsByPointer = new Map();
  let startX = 0;
  let hasMoved = false;

  const getDistance = (first, second) => Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);

  element.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) lastEventsByPointer.clear();
    lastEventsByPointer.set(event.pointerId, event);
    startX = event.clientX;
    hasMoved = !event.isPrimary;
  });
  element.addEventListener("pointermove", (event) => {
    const previous = lastEventsByPointer.get(event.pointerId);
    if (!previous || event.buttons !== 1) return;
    if (!hasMoved && Math.abs(event.clientX - startX) < DRAG_THRESHOLD) return;
    hasMoved = true;
    element.setPointerCapture(event.pointerId);
    lastEventsByPointer.set(event.pointerId, event);
    const other = [...lastEventsByPointer.values()].find((lastEvent) => lastEvent !== event);
    if (other) {
      const factor = Math.max(getDistance(event, other), 1) / Math.max(getDistance(previous, other), 1);
      onPinch?.({ factor, x: (event.clientX + other.clientX) / 2 });
    } else {
      onDrag({ startX, previousX: previous.clientX, x: event.clientX });
    }
  });
  for (const eventName of ["pointerup", "pointercancel"]) {
    element.addEventListener(eventName, (event) => lastEventsByPointer.delete(event.pointerId));
  }
  element.addEventListener("click", (event) => {
    if (!hasMoved) onClick(event);
  });
}
