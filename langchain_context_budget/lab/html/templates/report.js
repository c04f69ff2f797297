"use strict";
// Names reach the page only as text nodes, and a chart only after `chart_text` has escaped them.
const data = JSON.parse(document.getElementById("data").textContent);
const CATEGORIES = ["System", "Tool definitions", "History", "Tool output"];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
const colour = (category) => `var(--series-${category + 1})`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

// Each cell takes the class of its column's header.
function row(table, cells) {
  const headers = byId(table).tHead.rows[0].cells;
  return element("tr", "", ...cells.map((cell, at) =>
    element("td", headers[at].className, typeof cell === "number" ? number(cell) : cell ?? "")));
}

function showTable(id, rows) {
  setRows(byId(id), rows.map((cells) => row(id, cells)));
  byId(`${id}-card`).hidden = !rows.length;
}

const link = (text, href) => Object.assign(element("a", "", text), { href });

// A remedy, which holds no name of the user's, marks commands with backticks.
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));

const toCopy = (title, lines) => [
  element("p", "muted", `${title}:`),
  withCopyButton(element("div", "copy", element("pre", "", element("code", "", lines.join("\n"))))),
];

const categoryOf = ([name]) => CATEGORIES.findIndex((known) => known.toLowerCase() === name);

function shareBar([name, share], _, all) {
  const bar = element("li", "", element("span", "", name), element("span", "number", `${(100 * share).toFixed(1)}%`));
  bar.style.setProperty("--share", `${100 * share}%`);
  if (all.every((one) => categoryOf(one) >= 0)) bar.style.setProperty("--colour", colour(categoryOf([name])));
  return bar;
}

function tile([title, value, detail, shares]) {
  const body = shares.length
    ? [element("ul", "shares", ...shares.map(shareBar))]
    : [element("strong", value === "n/a" ? "muted" : "", value), element("p", "", detail)];
  return element("div", "card", element("h3", "", title), ...body);
}

function showSummary(summary) {
  fill(byId("tiles"), summary.tiles.map(tile));
  fill(byId("findings"), summary.findings.map(([text, remedy]) =>
    element("li", "", element("p", "", text), element("p", "muted", ...withCode(remedy)))));
  if (!summary.findings.length) byId("findings").append(element("li", "", "Nothing stands out."));
  const { saving } = summary;
  byId("saving-card").hidden = !saving;
  fill(byId("saving"), saving ? [
    element("p", "", saving.text),
    ...saving.caveats.map((caveat) => element("p", "muted", caveat)),
    ...saving.code.flatMap(([title, lines]) => toCopy(title, lines)),
  ] : []);
  showTable("tools", summary.tools.map(([name, ...figures]) => [name, ...figures.map((one) => one ?? "n/a")]));
  fill(byId("notes"), summary.notes.map((note) => element("li", "", note)));
  byId("notes-card").hidden = !summary.notes.length;
}

function showLargest(sessions) {
  const items = sessions.flatMap((session) => session.largest.map((item) => ({ ...item, session })));
  showTable("largest", items.sort((a, b) => b.sent - a.sent).slice(0, 10).map(({ session, name, ...item }) => [
    link(sessions.length > 1 ? `${name} in ${session.name}` : name, addressOf(session, item.first_call, name)),
    item.sent, item.tokens, item.calls, item.first_call,
  ]));
}

function showCompactions(session) {
  showTable("compactions", session.calls.flatMap((call, index) => {
    const name = () => link(`Call ${index + 1}`, addressOf(session, index + 1));
    // A format 1 stamp tells that its plan changed, but not from what size or why.
    if (call.compacted && !call.compactions.length) return [[name(), "unknown", call.total, ...Array(6).fill("unknown")]];
    return call.compactions.map((one) => [
      name(), one.tokens_before, one.tokens_after, policyOf(one), one.reason,
      one.messages_before, one.messages_after, one.shortened ?? "unknown", one.evicted ?? "unknown",
    ]);
  }));
}

// Calls stand at 1, 2, 3 and so on: steps can repeat, after a fork or without a checkpointer.
const places = (calls) => calls.map((_, index) => index + 1);
const layoutFor = (calls, more) => ({
  barmode: "stack", bargap: calls.length > 150 ? 0 : 0.15, hovermode: "x unified", showlegend: true,
  xaxis: {
    title: { text: "Call", standoff: 4 }, showgrid: false, fixedrange: true,
    range: [0.4, calls.length + 0.6], dtick: calls.length < 12 ? 1 : undefined,
  },
  yaxis: { tickformat: "~s", hoverformat: ",d", fixedrange: true, rangemode: "tozero" },
  ...more,
});

async function draw(id, traces, layout, onClick) {
  const chart = await drawChart(byId(id), { data: traces, layout });
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", (event) => onClick(event.points[0]));
}

// Each mark stands at the size that its request had before it was compacted, on a stem down to the bar.
function compactionMarks(calls, peak) {
  const marked = calls.map((call, index) => ({ ...call, place: index + 1 })).filter((call) => call.compacted);
  const before = (call) => call.compactions[0]?.tokens_before ?? call.total;
  // One huge result would flatten the bars, so its mark stays low and bears its size.
  const height = (call) => Math.min(before(call), 1.5 * peak);
  return {
    name: "Compaction", mode: "markers+text", cliponaxis: false, textposition: "top center",
    x: marked.map((call) => call.place), y: marked.map(height),
    text: marked.map((call) => (height(call) < before(call) ? `↑ ${number(before(call))}` : "")),
    marker: { symbol: "triangle-down", color: "var(--text)", size: 9 },
    error_y: {
      symmetric: false, array: marked.map(() => 0), arrayminus: marked.map((call) => height(call) - call.total),
      color: "var(--muted)", thickness: 1, width: 0,
    },
    hoverinfo: "text",
    hovertext: marked.map((call) => call.compactions
      .map((one) => `Compacted from ${number(one.tokens_before)} to ${number(one.tokens_after)}`).join("<br>") || "Compacted"),
  };
}

function drawSession(session) {
  const { calls } = session;
  const openCall = (point) => go(addressOf(session, point.x));
  const x = places(calls);
  const peak = calls.reduce((most, call) => Math.max(most, call.total), 0);
  const bars = (name, color, value) => ({ type: "bar", name, x, y: calls.map(value), marker: { color, line: { width: 0 } } });
  const marks = (name, symbol, color, chosen) => ({
    name, mode: "markers", cliponaxis: false, marker: { symbol, color, size: 9 },
    x: x.filter((place) => chosen(calls[place - 1])), y: calls.filter(chosen).map((call) => call.total + peak / 22),
    hovertext: calls.filter(chosen).map((call) => call.hover || name), hoverinfo: "text",
  });
  const used = (trace) => trace.y.some(Boolean);

  // A budget far above every call would flatten the bars, so it starts hidden, with its size in the legend.
  const least = calls.reduce((low, call) => Math.min(low, call.budget ?? low), Infinity);
  const far = least > 4 * peak;
  const budget = {
    name: far ? `Budget (${number(least)})` : "Budget", visible: far ? "legendonly" : true,
    mode: calls.length > 1 ? "lines" : "markers", x, y: calls.map((call) => call.budget),
    line: { color: "var(--alert)", dash: "dash", width: 1.5, shape: "hvh" },
  };
  const stacked = CATEGORIES.map((name, index) => bars(name, colour(index), (call) => call.sizes[index]));
  const unknown = bars("Not itemised", "var(--idle)", (call) => call.sizes.reduce((rest, size) => rest - size, call.total));
  draw("tokens-chart", [...stacked, unknown, budget, compactionMarks(calls, peak)].filter(used), layoutFor(calls), openCall);

  const itemised = calls[0].prefix !== undefined;
  const reused = (call) => (itemised ? call.prefix : call.cached);
  const server = { name: "Server's cache reads", mode: "lines", x, y: calls.map((call) => itemised && call.cached),
    line: { color: "var(--text)", width: 1.5 } };
  draw("cache-chart", [
    bars(itemised ? "Stable prefix" : "Server's cache reads", "var(--series-5)", reused),
    bars("The rest", "var(--idle)", (call) => call.total - reused(call)),
    server,
    marks("Cache break", "x", "var(--alert)", (call) => call.cause),
  ].filter(used), layoutFor(calls), openCall);
}

function drawAll() {
  const folders = [...new Set(data.sessions.map(({ folder }) => folder))];
  const lines = data.sessions.map(({ label, folder, calls }, index) => {
    const color = `var(--series-${[3, 4, 5, 2, 6, 1][folders.indexOf(folder) % 6]})`;
    return {
      name: folder, legendgroup: folder, showlegend: data.sessions.findIndex((one) => one.folder === folder) === index,
      mode: calls.length > 1 ? "lines" : "markers", x: places(calls), y: calls.map((call) => call.total), opacity: 0.8,
      line: { color, width: 1.5 }, marker: { color }, hovertext: label, hoverinfo: "text+y",
    };
  });
  const longest = data.sessions.reduce((a, b) => (b.calls.length > a.calls.length ? b : a));
  const layout = layoutFor(longest.calls, { hovermode: "closest", showlegend: folders.length > 1 && folders.length <= 6 });
  draw("sessions-chart", lines, layout, (point) => go(addressOf(data.sessions[point.curveNumber])));
}
