// Defines a script's global scope. A script's only output is JSON passed to `sendMessage` or `sendFinalMessage`, which
// interpreter_main.py provides and messages.py decodes. This file evaluates to the function that handles input lines.
(function (sendMessage, sendFinalMessage) {
  "use strict";

  const MAX_TIMER_MILLISECONDS = 1e9;
  const LONG_TIMER_MILLISECONDS = 10_000;
  const MAX_REPORTED_ERRORS = 10;
  const { parse, stringify } = JSON;

  // Messages and requests

  const pendingRequests = new Map();
  let lastRequestId = 0;

  const replaceLoneSurrogates = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  const encodeJson = (value) => stringify(value, replaceLoneSurrogates);
  const postMessage = (message) => sendMessage(encodeJson(message));

  // `error` is created before the request is sent, so that its stack contains the calling line of the script.
  function sendRequest(message, error = new Error()) {
    return new Promise((resolve, reject) => {
      const id = ++lastRequestId;
      postMessage({ ...message, id });
      pendingRequests.set(id, { resolve, reject, error });
    });
  }

  function settleRequest([id, isSuccess, value]) {
    const request = pendingRequests.get(id);
    if (!request) return; // A timer that has been cleared.
    pendingRequests.delete(id);
    if (isSuccess) {
      request.resolve(value);
    } else {
      request.error.message = value;
      request.reject(request.error);
    }
  }

  // text() and console

  function replaceNonJsonValue(_, value) {
    if (value instanceof Promise) return "[a promise: await it]";
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    if (typeof value === "bigint" || value instanceof Error) return String(value);
    return value;
  }

  function formatValue(value) {
    if (typeof value === "string" || value instanceof Error) return String(value);
    return stringify(value, replaceNonJsonValue) ?? String(value);
  }

  function text(...values) {
    postMessage({ type: "text", text: values.map(formatValue).join(" ") });
  }

  // tools and agent()

  function callTool(name, toolArguments = {}, error) {
    return sendRequest({ type: "call", name, arguments: encodeJson(toolArguments) ?? "" }, error);
  }

  // Two tools accept their main parameter as a plain string.
  function expandStringArgument(toolName, toolArguments) {
    if (typeof toolArguments !== "string") return toolArguments;
    if (toolName === "apply_patch") return { input: toolArguments };
    if (toolName === "exec_command") return { cmd: toolArguments };
    return toolArguments;
  }

  function createToolsObject(toolNames) {
    const createToolFunction = (name) => (toolArguments) => callTool(name, expandStringArgument(name, toolArguments));
    return new Proxy(Object.fromEntries(toolNames.map((name) => [name, createToolFunction(name)])), {
      get(toolFunctions, name) {
        // `await` and `JSON.stringify` look up `then` and `toJSON`, which must stay undefined.
        if (typeof name !== "string" || name in toolFunctions || name === "then" || name === "toJSON") {
          return toolFunctions[name];
        }
        return () => {
          throw new Error(`You have no tool ${name}. The tools are ${toolNames.join(", ")}.`);
        };
      },
    });
  }

  async function agent(message, options = {}) {
    const error = new Error();
    const { task_name } = await callTool("agent.spawn", { ...options, message }, error);
    const { answer } = await callTool("agent.answer", { target: task_name }, error);
    return answer;
  }
  agent.answers = () => callTool("agent.answers");

  // store() and load()

  const storedJsonByKey = new Map();
  let storedChars = 0;
  let maxStoredChars;

  const countEntryChars = (key, json) => (json === undefined ? 0 : key.length + json.length);

  function store(rawKey, value) {
    const key = String(rawKey).toWellFormed();
    const json = encodeJson(value);
    const newStoredChars = storedChars - countEntryChars(key, storedJsonByKey.get(key)) + countEntryChars(key, json);
    if (newStoredChars > maxStoredChars) {
      throw new RangeError(`store holds at most ${maxStoredChars} characters of JSON in total`);
    }
    storedChars = newStoredChars;
    if (json === undefined) {
      storedJsonByKey.delete(key);
    } else {
      storedJsonByKey.set(key, json);
    }
    postMessage({ type: "store", key, value: json ?? null });
  }

  function load(key) {
    const json = storedJsonByKey.get(String(key));
    return json === undefined ? undefined : parse(json);
  }

  // Timers

  const longTimerIds = new Set();

  function setTimeout(callback, milliseconds = 0, ...callbackArguments) {
    const delay = Math.min(Math.max(Number(milliseconds) || 0, 0), MAX_TIMER_MILLISECONDS);
    sendRequest({ type: "sleep", milliseconds: delay })
      .then(() => callback(...callbackArguments))
      .catch(failScript);
    if (delay > LONG_TIMER_MILLISECONDS) longTimerIds.add(lastRequestId);
    return lastRequestId;
  }

  function clearTimeout(id) {
    if (pendingRequests.delete(id)) postMessage({ type: "clear", id });
  }

  // Start and end of the script

  const unhandledRejections = new Map();
  let hasReturned = false;

  function describeError(error) {
    if (error === null) return { message: "null, which is thrown when a script runs out of memory", stack: "" };
    try {
      return { message: formatValue(error), stack: String(error?.stack ?? "") };
    } catch {
      return { message: "a value that cannot be formatted", stack: "" };
    }
  }

  // Unhandled rejections are reported only here, because a script may create several promises and await them later.
  function finishScript(thrownErrors) {
    const uniqueErrors = [...new Set([...thrownErrors, ...unhandledRejections.values()])];
    sendFinalMessage(encodeJson({ errors: uniqueErrors.slice(0, MAX_REPORTED_ERRORS).map(describeError) }));
  }
  const failScript = (error) => finishScript([error]);
  const exit = () => finishScript([]);

  function startScript(startMessage) {
    for (const name of ["sendMessage", "sendFinalMessage", "onRejected", "onHandled"]) delete globalThis[name];
    for (const [key, json] of Object.entries(startMessage.storedValues)) {
      storedJsonByKey.set(key, json);
      storedChars += countEntryChars(key, json);
    }
    maxStoredChars = startMessage.maxStoredChars;
    const tools = createToolsObject(startMessage.toolNames);
    const console = { log: text, info: text, warn: text, error: text };
    Object.assign(globalThis, { tools, agent, text, store, load, console, exit, setTimeout, clearTimeout });
    // An indirect eval runs in the global scope, so the script cannot access the variables of this function.
    const scriptFunction = (0, eval)(`(async function () {${startMessage.code}\n})`);
    scriptFunction()
      .then((value) => {
        if (value !== undefined) text(value);
        hasReturned = true;
      })
      .catch(failScript);
  }

  // As in Node.js, a script continues while any request is pending. But a long timer that remains after the script has
  // returned is assumed to be an unused deadline.
  function handleEmptyJobQueue() {
    if (hasReturned && pendingRequests.keys().every((id) => longTimerIds.has(id))) exit();
    // When its memory is full, QuickJS can silently drop a rejection.
    if (!pendingRequests.size) {
      failScript("the script awaits a promise that nothing can settle, or it ran out of memory");
    }
    postMessage({ type: "pause" });
  }

  // The interface to interpreter_main.py

  globalThis.onRejected = (promise, reason) => void unhandledRejections.set(promise, reason);
  globalThis.onHandled = (promise) => void unhandledRejections.delete(promise);

  // `line` is the start message, a response to a request, or undefined when all queued jobs have run.
  return function handleInput(line) {
    if (!line) {
      handleEmptyJobQueue();
    } else if (line.startsWith("{")) {
      startScript(parse(line));
    } else {
      settleRequest(parse(line));
    }
  };
})(sendMessage, sendFinalMessage);
