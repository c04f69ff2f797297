"use strict";
const drawnCharts = new Map();

// Plotly takes literal colours only, so the theme's variables are looked up at each drawing.
function themed(value, style) {
  if (Array.isArray(value)) return value.map((inner) => themed(inner, style));
  if (value && typeof value === "object") {
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, themed(inner, style)]));
  }
  const variable = typeof value === "string" && value.match(/^var\((--[\w-]+)\)$/);
  return variable ? style.getPropertyValue(variable[1]).trim() || value : value;
}

function drawChart(element, figure) {
  drawnCharts.set(element, figure);
  const style = getComputedStyle(document.body);
  const axis = { gridcolor: "var(--line)", linecolor: "var(--line)", zeroline: false, automargin: true };
  const given = figure.layout || {};
  const layout = {
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    font: { family: style.fontFamily, size: 12, color: "var(--muted)" },
    colorway: [1, 2, 3, 4, 5, 6].map((number) => `var(--series-${number})`),
    // Plotly would take a finger that drags over a chart for a zoom, and the page would not scroll.
    dragmode: false,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: "var(--card)", bordercolor: "var(--line)", font: { color: "var(--text)" } },
    ...given,
    xaxis: { ...axis, ...given.xaxis },
    yaxis: { ...axis, ...given.yaxis },
  };
  const options = { responsive: true, displayModeBar: false };
  return Plotly.react(element, themed(figure.data, style), themed(layout, style), options);
}

for (const element of document.querySelectorAll("[data-figure]")) {
  drawChart(element, JSON.parse(element.dataset.figure));
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const [element, figure] of drawnCharts) drawChart(element, figure);
});
