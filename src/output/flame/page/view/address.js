// Keeps the view in the address bar and in the browser's history.
/* exported Address */
/* global parseView, formatView */

// Browsers refuse a page that rewrites its address as fast as a key repeats.
const REWRITE_PAUSE_MS = 100;

// Browsers also refuse a very long address, and any from a sandboxed page. The view changes anyway.
function tryHistory(method, fragment) {
  try {
    history[method](null, "", fragment);
  } catch (error) {
    console.warn(`The view is not in the address: ${error}`);
  }
}

class Address {
  // `onChange` gets the view after Back, Forward or an edit of the address.
  constructor(onChange) {
    this.gesture = null;
    this.unwritten = null;
    this.pause = null;
    const follow = () => {
      this.unwritten = null;
      this.gesture = null;
      onChange(this.view);
    };
    window.addEventListener("popstate", follow);
    // A page that comes out of the browser's cache may have had its controls restored.
    window.addEventListener("pageshow", event => event.persisted && follow());
    window.addEventListener("beforeunload", () => this.flush());
  }

  get view() {
    return parseView(location.hash);
  }

  // The steps of one `gesture`, such as the letters of a search, share an entry of the history.
  write(view, gesture) {
    const fragment = formatView(view);
    if (fragment === (this.unwritten || formatView(this.view))) return;
    if (gesture && gesture === this.gesture) {
      this.unwritten = fragment;
      if (!this.pause) this.rewrite();
    } else {
      this.flush();
      tryHistory("pushState", fragment);
    }
    this.gesture = gesture;
  }

  endGesture() {
    this.flush();
    this.gesture = null;
  }

  rewrite() {
    this.pause = this.unwritten && setTimeout(() => this.rewrite(), REWRITE_PAUSE_MS);
    this.flush();
  }

  flush() {
    if (this.unwritten) tryHistory("replaceState", this.unwritten);
    this.unwritten = null;
  }
}
