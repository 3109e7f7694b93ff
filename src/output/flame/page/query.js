// Reads what is typed into the search box.
/* exported parseQuery, queryOfName */

const queryOfName = name => `"${name}"`;

// A pattern matches in any case, unless it starts with (?-i). Other languages write flags as
// (?i), which JavaScript does not know. `g` and `y` would have a test depend on the one before.
function compile(pattern, trailingFlags) {
  const [inline = "", on = "", off = ""] = /^\(\?([a-z]*)(?:-([a-z]+))?\)/.exec(pattern) || [];
  const unknown = /[^dgimsuvy]/.exec(trailingFlags + on + off);
  if (unknown) throw new SyntaxError(`there is no flag ${unknown[0]}`);
  const flags = Array.from(new Set(`i${trailingFlags}${on}`))
    .filter(flag => !`gy${off}`.includes(flag));
  return new RegExp(pattern.slice(inline.length), flags.join(""));
}

// Chromium repeats the pattern before the reason.
function reasonOf(error) {
  const reason = error.message.replace(/^Invalid regular expression: (\/.*\/[a-z]*: )?/s, "");
  return reason.charAt(0).toLowerCase() + reason.slice(1);
}

// Gives its `kind`, and either a `test` of names or the `fault`.
function parseQuery(typed) {
  const text = typed.trim();
  if (text === "") return { kind: "none" };
  if (/^".+"$/s.test(text)) return { kind: "name", test: name => queryOfName(name) === text };
  const [, pattern, flags = ""] =
    /^\/(.+)\/([a-z]*)$/s.exec(text) || /^(\(\?.*)$/s.exec(text) || [];
  if (!pattern) {
    const lower = text.toLowerCase();
    return { kind: "text", test: name => name.toLowerCase().includes(lower) };
  }
  try {
    const expression = compile(pattern, flags);
    return { kind: "pattern", test: name => expression.test(name) };
  } catch (error) {
    return { kind: "invalid", fault: `Invalid pattern: ${reasonOf(error)}` };
  }
}
