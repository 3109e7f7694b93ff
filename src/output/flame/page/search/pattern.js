// Tries a pattern on names. One like /(.*)*!/ can take years, and a link can bring it, so it runs
// in a worker, which can be stopped.
/* exported PatternRun */
/* global clipped */

const PATTERN_SECONDS = 3;
const LONGEST_REASON = 100;

// Runs in the worker, and so can use nothing else of the page's.
function answerInWorker({ data: { source, flags, names } }) {
  postMessage({ hasStarted: true });
  try {
    const expression = new RegExp(source, flags);
    postMessage({ marked: Uint8Array.from(names, name => name !== null && expression.test(name)) });
  } catch (error) {
    postMessage({ error: error.message });
  }
}

// Chromium repeats the pattern before the reason.
function reasonOf(message) {
  const reason = message.replace(/^Invalid regular expression: (\/.*\/[a-z]*: )?/s, "");
  return clipped(reason.charAt(0).toLowerCase() + reason.slice(1), LONGEST_REASON);
}

class PatternRun {
  // A name that is null never matches. `onEnd` gets the names' `marked`, or the `fault`.
  constructor({ source, flags }, names, onEnd) {
    const end = outcome => {
      this.stop();
      onEnd(outcome);
    };
    const tooSlow = { fault: `The pattern was stopped after ${PATTERN_SECONDS} seconds` };
    this.url = URL.createObjectURL(
      new Blob([`onmessage = ${answerInWorker}`], { type: "text/javascript" }));
    this.worker = new Worker(this.url);
    this.worker.onerror = () => end({ fault: "The site that serves this page allows no patterns" });
    this.worker.onmessage = ({ data: { hasStarted, marked, error } }) => {
      if (hasStarted) this.timer = setTimeout(() => end(tooSlow), 1000 * PATTERN_SECONDS);
      else end(marked ? { marked } : { fault: `Invalid pattern: ${reasonOf(error)}` });
    };
    this.worker.postMessage({ source, flags, names });
  }

  stop() {
    clearTimeout(this.timer);
    this.worker.onmessage = this.worker.onerror = null;
    this.worker.terminate();
    URL.revokeObjectURL(this.url);
  }
}
