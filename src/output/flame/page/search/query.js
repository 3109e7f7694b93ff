// Reads what is typed into the search box.
/* exported parseQuery, queryOfName */

const queryOfName = name => `"${name}"`;

// A pattern matches in any case, unless it starts with (?-i). Other languages write flags as
// (?i), which JavaScript does not know. `g` and `y` would have a test depend on the one before.
function parsePattern(pattern, trailingFlags) {
  const [inline = "", on = "", off = ""] = /^\(\?([a-z]*)(?:-([a-z]+))?\)/.exec(pattern) || [];
  const unknown = /[^dgimsuvy]/.exec(trailingFlags + on + off);
  if (unknown) return { kind: "invalid", fault: `Invalid pattern: there is no flag ${unknown[0]}` };
  const flags = Array.from(new Set(`i${trailingFlags}${on}`))
    .filter(flag => !`gy${off}`.includes(flag));
  return { kind: "pattern", source: pattern.slice(inline.length), flags: flags.join("") };
}

// Gives its `kind`, and a `test` of names, a pattern's `source` and `flags`, or the `fault`.
function parseQuery(typed) {
  const text = typed.trim();
  if (text === "") return { kind: "none" };
  if (/^".+"$/s.test(text)) return { kind: "name", test: name => queryOfName(name) === text };
  const [, pattern, flags = ""] =
    /^\/(.+)\/([a-z]*)$/s.exec(text) || /^(\(\?.*)$/s.exec(text) || [];
  if (pattern) return parsePattern(pattern, flags);
  const lower = text.toLowerCase();
  return { kind: "text", test: name => name.toLowerCase().includes(lower) };
}
