// Draws a cluster's trend and metadata breakdown from the data of covey/describe/charts.py.
"use strict";

var covey = covey ?? {};

/** Return an element. String children become text nodes, so they are never parsed as markup. */
covey.createElement = (tag, { style = {}, attributes = {}, ...properties } = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
};

covey.formatCount = (count, noun) => count.toLocaleString("en") + (noun ? ` ${noun}${count === 1 ? "" : "s"}` : "");

covey.formatShare = (share) => {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
};

{
  const { createElement, formatCount, formatShare } = covey;
  const formatPercentage = (fraction) => `${100 * fraction}%`;
  const sumValues = (values) => values.reduce((total, value) => total + value, 0);

  const createDirection = (trend) => {
    const direction = trend.direction === "rising" ? "↗ Rising" : "↘ Falling";
    return createElement(
      "span",
      { className: "trend-direction", title: "Share of the earlier and of the later half of all dated documents" },
      `${direction}: ${formatShare(trend.early_share)} → ${formatShare(trend.late_share)} of documents`,
    );
  };

  /** Draw the documents per period of `cluster`, or of all clusters if it is null. */
  covey.drawTrend = (container, data, cluster) => {
    container.classList.add("trend");
    container.hidden = !data.trend;
    if (!data.trend) return container.replaceChildren();
    const { field, period, periods, slots, totals } = data.trend;
    const entry = data.clusters[cluster];
    const counts = entry?.periods ?? totals;
    const share = sumValues(counts) / sumValues(totals);
    const maximum = Math.ceil(Math.max(1, ...counts, share * Math.max(...totals)));
    const slotCount = slots.at(-1) + 1;
    const undatedCount = (entry ?? data.overall).size - sumValues(counts);
    const legend = [
      entry && "Lines show the counts expected at a constant share of all documents.",
      undatedCount && `${formatCount(undatedCount)} without a date.`,
    ].filter(Boolean).join(" ");
    const output = createElement("output", {}, legend);

    const columns = counts.map((count, index) => createElement(
      "div",
      {
        className: "trend-period",
        style: { left: formatPercentage(slots[index] / slotCount), width: formatPercentage(1 / slotCount) },
        onpointerenter: () => selectPeriod(index),
      },
      createElement("i", { style: { height: formatPercentage(count / maximum) } }),
      entry && createElement("b", { style: { bottom: formatPercentage(share * totals[index] / maximum) } }),
    ));
    let selectedIndex = null;
    const selectPeriod = (index) => {
      columns[selectedIndex]?.classList.remove("active");
      columns[index]?.classList.add("active");
      selectedIndex = index;
      if (index === null) return output.replaceChildren(legend);
      const comparison = entry ? `, ${formatShare(counts[index] / totals[index])} of that ${period}` : "";
      output.replaceChildren(`${periods[index]}: ${formatCount(counts[index], "document")}${comparison}`);
    };
    const plot = createElement("div", {
      className: "trend-plot",
      tabIndex: 0,
      role: "group",
      ariaLabel: `Documents per ${period}. The left and right arrow keys read the values.`,
      onfocus: () => selectPeriod(selectedIndex ?? 0),
      onblur: () => selectPeriod(null),
      onpointerleave: () => selectPeriod(null),
      onkeydown: (event) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (!step || event.altKey || event.metaKey) return;
        event.preventDefault();
        event.stopPropagation();
        selectPeriod((selectedIndex + step + counts.length) % counts.length);
      },
    }, ...columns);

    container.replaceChildren(
      createElement("header", {},
        createElement("h3", { title: field }, `Documents per ${period}`), entry?.trend && createDirection(entry.trend)),
      createElement("div", { className: "trend-maximum" }, formatCount(maximum)),
      plot,
      createElement("div", { className: "trend-axis" },
        ...[periods[0], periods.at(-1)].map((name) => createElement("span", {}, name))),
      output,
    );
  };

  /** Draw the commonest values of each field in `cluster`, or in all clusters if it is null. */
  covey.drawBreakdown = (container, data, cluster) => {
    container.classList.add("breakdown");
    container.hidden = !data.fields.length;
    const entry = data.clusters[cluster] ?? data.overall;
    const isCluster = entry !== data.overall;
    const createBar = ([value, count, total, isOverRepresented]) => {
      const overallShare = total / data.overall.size;
      const comparison = isCluster ? ` (${formatShare(overallShare)} of all documents)` : "";
      return createElement(
        "li",
        { className: isOverRepresented ? "over-represented" : "", title: `${value}: ${formatCount(count, "document")}${comparison}` },
        createElement("span", { className: "breakdown-value" }, isOverRepresented && "▲ ", createElement("bdi", {}, value)),
        createElement("span", { className: "breakdown-track" },
          createElement("i", { style: { width: formatPercentage(count / entry.size) } }),
          isCluster && createElement("b", { style: { left: formatPercentage(overallShare) } })),
        createElement("span", { className: "breakdown-share" }, formatShare(count / entry.size)),
      );
    };
    container.replaceChildren(...entry.fields.map(({ bars, omitted }, index) => createElement(
      "section", {},
      createElement("h3", {}, data.fields[index]),
      createElement("ul", {}, ...bars.map(createBar)),
      omitted && createElement("small", {}, `and ${formatCount(omitted, "other value")}`),
    )));
    if (isCluster) container.append(createElement("small", {}, "Lines show the share of all documents. ▲ Significantly over-represented."));
  };
}
