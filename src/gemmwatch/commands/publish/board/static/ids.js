// Case ids as a visitor types them: in any order, spacing and spelling that the command line takes.
"use strict";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/;
const stepsById = new Map();

const opNamed = (name) => site.ops.find(([each]) => each === name)?.[1];

function tidy(text) {
  return text.toLowerCase().replace(/\[emulated\]|\[with [^\]]*\]/g, "").trim()
    .replace(/\s*([=+,:/])\s*/g, "$1").replace(/(?<=\d)\s*(x|of)\s*(?=\d)/g, "$1");
}

function spelled(text) {
  const bare = text.replace(/^torch\./, "");
  return site.spellings.find(([each]) => each === bare)?.[1] ?? text;
}

// 8+8+3 and 2of8+3 are the same groups.
function groupRuns(text) {
  const runs = [];
  for (const part of text.split("+")) {
    const [size, times = 1] = part.split("of").reverse().map(Number);
    if (runs.at(-1)?.[1] === size) runs.at(-1)[0] += times;
    else if (times) runs.push([times, size]);
  }
  return runs.map((run) => run.join("of")).join("+");
}

function plainValue(op, name, text) {
  if (name === "m" && (opNamed(op)?.grouped || /\+|of/.test(text))) return groupRuns(text);
  return spelled(text).split("x").map((part) => (NUMBER.test(part) ? Number(part) : part)).join("x");
}

// Each step of a sequence, as its op and all its fields, defaults included.
function stepsOf(id) {
  if (!stepsById.has(id)) {
    stepsById.set(id, tidy(id).split("/").map((step) => {
      const [op, rest = ""] = step.split(":");
      const given = rest.split(",").filter(Boolean).map((item) => item.split("="));
      const fields = [...Object.entries(opNamed(op)?.defaults ?? {}), ...given];
      return { op, fields: new Map(fields.map(([name, value = ""]) => [name, plainValue(op, name, value)])) };
    }));
  }
  return stepsById.get(id);
}

// Two ids name the same case if their keys are equal.
const keyOf = (id) => JSON.stringify(stepsOf(id).map(({ op, fields }) => [op, [...fields].sort()]));

// The fields that the text lacks to name one case, or null if it is not written as an id.
function lacking(text) {
  const steps = stepsOf(text);
  if (/\s/.test(tidy(text)) || !text.includes(":") || !steps.every(({ op }) => opNamed(op))) return null;
  return steps.flatMap(({ op, fields }) => opNamed(op).required.filter((name) => !fields.get(name)));
}

// `op:`, `name=value` and a number must match exactly. Any other word may be part of the id or of `words`.
function termTest(term) {
  if (term.endsWith(":")) return (id) => stepsOf(id).some(({ op }) => `${op}:` === term);
  const [name, value] = term.split("=");
  if (value) return (id) => stepsOf(id).some(({ op, fields }) => fields.get(name) === plainValue(op, name, value));
  if (/^\d+$/.test(term)) return (id) => id.split(/[=,/x+]|of/).includes(term);
  return (id, words) => `${id} ${words}`.toLowerCase().includes(spelled(term));
}

function matcher(text) {
  const tests = tidy(text).split(/[\s,/]+|(?<=:)/).filter(Boolean).map(termTest);
  return (id, words = "") => tests.every((test) => test(id, words));
}
