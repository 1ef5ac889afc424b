// Draws the map of documents from the data of covey/describe/map_data.py. Load charts.js first.
"use strict";

{
  const { createElement, formatCount } = covey;
  const MAX_LABEL_CANDIDATES = 120;
  const MAX_RESULTS = 50;
  const MAX_ZOOM = 200;
  const ZOOM_PER_LEVEL = 1.7;
  const HIT_RADIUS = 12;
  const PAN_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const darkScheme = matchMedia("(prefers-color-scheme: dark)");
  const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(maximum, value));
  const normalizeText = (text) => text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase();

  /** Return the centre and size of the rectangle around `points`, without a fraction `trim` at each side. */
  const computeBounds = (data, points, trim) => {
    const [[left, right], [top, bottom]] = [data.x, data.y].map((values) => {
      const sorted = Int32Array.from(points, (point) => values[point]).sort();
      const offset = Math.floor(trim * sorted.length);
      return [sorted[offset], sorted.at(-1 - offset)];
    });
    return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
  };

  /** Return the centre of the densest part of `points`. Their mean could lie between two separate parts. */
  const findAnchor = (data, points) => {
    const sample = points.filter((_, index) => index % Math.ceil(points.length / 80) === 0);
    const neighbourhoods = sample.map((origin) => sample
      .map((point) => ({ point, distance: Math.hypot(data.x[point] - data.x[origin], data.y[point] - data.y[origin]) }))
      .sort((first, second) => first.distance - second.distance)
      .slice(0, Math.floor(sample.length / 2) + 1));
    const densest = neighbourhoods.reduce((best, other) => (other.at(-1).distance < best.at(-1).distance ? other : best));
    return computeBounds(data, densest.map(({ point }) => point), 0.25);
  };

  class DocumentMap {
    #data;
    #options;
    #points;
    #pointClusters; // By level, then by point.
    #labels; // By level, in descending order of size.
    #bounds;
    #searchTexts;
    #focus = null;
    #matches = null;
    #view; // The centre in map coordinates, and the zoom relative to the whole map.
    #activePoint = null;
    #frame = null;
    #transition = null;
    #pointers = new Map();
    #dragDistance = 0;
    #canvas = createElement("canvas", {
      tabIndex: 0,
      role: "application",
      ariaLabel: "Map of documents. Arrow keys pan, plus and minus zoom, and Enter opens the document at the centre.",
    });
    #labelLayer = createElement("div");
    #marker = createElement("div", { className: "map-marker", hidden: true });
    #tooltip = createElement("div", { className: "map-tooltip", hidden: true, role: "status" });
    #status = createElement("output", { className: "map-status" });
    #results = createElement("ol", { className: "map-results", hidden: true });
    #input = createElement("input", { type: "search", placeholder: "Search titles", ariaLabel: "Search the map" });

    constructor(container, data, options) {
      this.#data = data;
      this.#options = { level: 0, onCluster: (level, cluster) => this.focus(level, cluster), ...options };
      this.#points = [...data.x.keys()];
      this.#pointClusters = [data.clusters];
      for (const { parents } of data.levels.slice(1).reverse()) {
        this.#pointClusters.unshift(this.#pointClusters[0].map((cluster) => parents[cluster]));
      }
      this.#labels = this.#pointClusters.map((clusters, level) => [...Map.groupBy(this.#points, (point) => clusters[point])]
        .map(([cluster, points]) => ({ level, cluster, points }))
        .sort((first, second) => second.points.length - first.points.length));
      this.#bounds = computeBounds(data, this.#points, 0);
      this.#view = this.#getFocusView();

      const createButton = (text, ariaLabel, onclick) => createElement("button", { type: "button", ariaLabel, title: ariaLabel, onclick }, text);
      container.classList.add("map");
      container.replaceChildren(
        createElement("div", { className: "map-controls" }, this.#input,
          createButton("+", "Zoom in", () => this.#zoomBy(ZOOM_PER_LEVEL)),
          createButton("−", "Zoom out", () => this.#zoomBy(1 / ZOOM_PER_LEVEL)),
          createButton("Fit", "Fit to view", () => this.#moveTo(this.#getFocusView()))),
        createElement("div", { className: "map-viewport" }, this.#canvas, this.#labelLayer, this.#marker, this.#tooltip),
        this.#status,
        this.#results,
      );
      this.#addListeners();
      this.search(options.query ?? "");
    }

    /** Zoom to `cluster` at `level`, and grey the other points. A null `level` shows all. */
    focus(level, cluster) {
      this.#focus = this.#labels[level]?.find((label) => label.cluster === cluster) ?? null;
      this.#moveTo(this.#getFocusView());
    }

    /** Highlight and list the points whose title or id contains every word of `query`. */
    search(query) {
      const { titles, docnos, document_count: documentCount } = this.#data;
      if (this.#input.value !== query) this.#input.value = query;
      const words = normalizeText(query).split(/\s+/).filter(Boolean);
      const isSampled = this.#points.length < documentCount;
      const scope = isSampled
        ? `a random sample of ${formatCount(this.#points.length)} of the ${formatCount(documentCount, "document")}`
        : formatCount(documentCount, "document");
      this.#matches = null;
      this.#status.textContent = `Showing ${scope}. Similar ones lie close together.`;
      if (words.length) {
        this.#searchTexts ??= titles.map((title, point) => normalizeText(`${title} ${docnos[point]}`));
        this.#matches = this.#points.filter((point) => words.every((word) => this.#searchTexts[point].includes(word)));
        const limit = this.#matches.length > MAX_RESULTS ? ` The first ${MAX_RESULTS} are listed.` : "";
        this.#status.textContent = `${formatCount(this.#matches.length)} matching in ${scope}.${limit}`;
      }
      this.#results.hidden = !this.#matches?.length;
      this.#results.replaceChildren(...(this.#matches ?? []).slice(0, MAX_RESULTS).map((point) => createElement(
        "li", {}, createElement("button", {
          type: "button",
          dir: "auto",
          style: { "--hue": this.#getHue(this.#options.level, point) },
          onclick: () => this.#options.onDocument?.(point),
          onfocus: () => this.#setActivePoint(point),
          onpointerenter: () => this.#setActivePoint(point),
          onblur: () => this.#setActivePoint(null),
          onpointerleave: () => this.#setActivePoint(null),
        }, titles[point]))));
      this.#requestDraw();
    }

    #getHue(level, point) {
      return this.#data.levels[level].hues[this.#pointClusters[level][point]];
    }

    #getColourLevel() {
      return this.#focus ? Math.min(this.#focus.level + 1, this.#labels.length - 1) : this.#options.level;
    }

    /** Return the pixels per map unit at which `bounds` fills the canvas. */
    #getFitScale({ width, height }) {
      return 0.92 * Math.min(this.#canvas.clientWidth / (width + 1), this.#canvas.clientHeight / (height + 1));
    }

    #getScale() {
      return this.#view.zoom * this.#getFitScale(this.#bounds);
    }

    #getFocusView() {
      if (!this.#focus) return { ...this.#bounds, zoom: 1 };
      const bounds = computeBounds(this.#data, this.#focus.points, 0.03);
      const zoom = 0.8 * this.#getFitScale(bounds) / this.#getFitScale(this.#bounds) || 1;
      return { ...bounds, zoom: clamp(zoom, 1, Math.sqrt(this.#points.length) / 10) };
    }

    /** Return the functions from map coordinates to canvas pixels. */
    #getProjection() {
      const scale = this.#getScale();
      const left = this.#canvas.clientWidth / 2 - scale * this.#view.x;
      const top = this.#canvas.clientHeight / 2 - scale * this.#view.y;
      return [(x) => left + scale * x, (y) => top + scale * y];
    }

    #moveTo(target) {
      const isAnimated = this.#labelLayer.childElementCount && !matchMedia("(prefers-reduced-motion)").matches;
      this.#transition = { source: this.#view, target, endTime: performance.now() + (isAnimated ? 300 : 0) };
      this.#setActivePoint(null);
      this.#requestDraw();
    }

    #panBy(deltaX, deltaY) {
      const scale = this.#getScale();
      this.#transition = null;
      this.#view = {
        zoom: this.#view.zoom,
        x: clamp(this.#view.x + deltaX / scale, 0, this.#bounds.width),
        y: clamp(this.#view.y + deltaY / scale, 0, this.#bounds.height),
      };
      this.#setActivePoint(null);
      this.#requestDraw();
    }

    /** Zoom by `factor` around the position of the pointer `event`, or around the centre. */
    #zoomBy(factor, event) {
      const zoom = clamp(this.#view.zoom * factor, 1, MAX_ZOOM);
      const growth = zoom / this.#view.zoom - 1;
      this.#view = { ...this.#view, zoom };
      const { clientWidth, clientHeight } = this.#canvas;
      const [x, y] = event ? this.#getPointerPosition(event) : [clientWidth / 2, clientHeight / 2];
      this.#panBy(growth * (x - clientWidth / 2), growth * (y - clientHeight / 2));
    }

    #getPointerPosition({ clientX, clientY }) {
      const { left, top } = this.#canvas.getBoundingClientRect();
      return [clientX - left, clientY - top];
    }

    #findNearestPoint([x, y], radius) {
      const [projectX, projectY] = this.#getProjection();
      let nearest = null;
      for (const point of this.#matches ?? this.#points) {
        const distance = Math.hypot(projectX(this.#data.x[point]) - x, projectY(this.#data.y[point]) - y);
        if (distance < radius) [nearest, radius] = [point, distance];
      }
      return nearest;
    }

    #setActivePoint(point) {
      this.#activePoint = point;
      this.#marker.hidden = this.#tooltip.hidden = point === null;
      this.#canvas.classList.toggle("over-point", point !== null);
      if (point === null) return;
      const { levels, clusters, titles } = this.#data;
      const [projectX, projectY] = this.#getProjection();
      const [x, y] = [projectX(this.#data.x[point]), projectY(this.#data.y[point])];
      this.#tooltip.replaceChildren(
        createElement("span", { dir: "auto" }, titles[point]),
        createElement("small", { dir: "auto", style: { "--hue": this.#getHue(this.#getColourLevel(), point) } },
          levels.at(-1).names[clusters[point]]),
      );
      const { offsetWidth: width, offsetHeight: height } = this.#tooltip;
      const left = clamp(x - width / 2, 2, this.#canvas.clientWidth - width - 2);
      const top = clamp(y > height + 16 ? y - height - 12 : y + 12, 2, this.#canvas.clientHeight - height - 2);
      this.#tooltip.style.translate = `${left}px ${top}px`;
      this.#marker.style.translate = `${x}px ${y}px`;
    }

    #addListeners() {
      const canvas = this.#canvas;
      new ResizeObserver(() => this.#requestDraw()).observe(canvas);
      darkScheme.addEventListener("change", () => this.#requestDraw());
      this.#input.oninput = () => {
        this.search(this.#input.value);
        this.#options.onQuery?.(this.#input.value);
      };
      canvas.onpointerdown = (event) => {
        canvas.setPointerCapture(event.pointerId);
        this.#pointers.set(event.pointerId, event);
        this.#dragDistance = 0;
      };
      canvas.onpointermove = (event) => this.#handlePointerMove(event);
      canvas.onpointerup = canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
      canvas.onpointerleave = canvas.onblur = () => this.#setActivePoint(null);
      canvas.onclick = (event) => {
        const point = this.#findNearestPoint(this.#getPointerPosition(event), HIT_RADIUS);
        if (this.#dragDistance < 5 && point !== null) this.#options.onDocument?.(point);
      };
      canvas.parentElement.addEventListener("wheel", (event) => {
        // Until the map has the focus, the wheel scrolls the page. A trackpad's pinch sets ctrlKey.
        if (!event.ctrlKey && !canvas.closest(".map").matches(":focus-within")) return;
        event.preventDefault();
        this.#zoomBy(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 0.01 : 0.003), -0.4, 0.4)), event);
      }, { passive: false });
      canvas.onkeydown = (event) => this.#handleKey(event);
    }

    #handlePointerMove(event) {
      const previous = this.#pointers.get(event.pointerId);
      if (!previous) return this.#setActivePoint(this.#findNearestPoint(this.#getPointerPosition(event), HIT_RADIUS));
      this.#pointers.set(event.pointerId, event);
      const getDistance = (first, second) => Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
      this.#dragDistance += getDistance(previous, event);
      const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
      if (other) this.#zoomBy(getDistance(event, other) / (getDistance(previous, other) || 1), other);
      else this.#panBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
    }

    #handleKey(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const previousPoint = this.#activePoint;
      if (event.key in PAN_DIRECTIONS) this.#panBy(...PAN_DIRECTIONS[event.key].map((sign) => 30 * sign));
      else if (event.key === "+" || event.key === "=") this.#zoomBy(ZOOM_PER_LEVEL);
      else if (event.key === "-") this.#zoomBy(1 / ZOOM_PER_LEVEL);
      else if (event.key !== "Enter") return;
      event.preventDefault();
      event.stopPropagation();
      this.#setActivePoint(this.#findNearestPoint([this.#canvas.clientWidth / 2, this.#canvas.clientHeight / 2], Infinity));
      const point = previousPoint ?? this.#activePoint;
      if (event.key === "Enter" && point !== null) this.#options.onDocument?.(point);
    }

    #requestDraw() {
      this.#frame ??= requestAnimationFrame(() => {
        this.#frame = null;
        if (this.#transition) {
          const { source, target, endTime } = this.#transition;
          const remaining = clamp((endTime - performance.now()) / 300, 0, 1) ** 2;
          const interpolate = (name) => target[name] + remaining * (source[name] - target[name]);
          this.#view = { x: interpolate("x"), y: interpolate("y"), zoom: interpolate("zoom") };
          if (remaining) this.#requestDraw();
          else this.#transition = null;
        }
        this.#canvas.classList.toggle("zoomed", this.#view.zoom > 1);
        this.#drawPoints();
        this.#drawLabels();
      });
    }

    #drawPoints() {
      const { clientWidth: width, clientHeight: height } = this.#canvas;
      Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
      const context = this.#canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      const [projectX, projectY] = this.#getProjection();
      const drawGroup = (points, colour, radius) => {
        context.fillStyle = colour;
        for (const point of points) {
          const [x, y] = [projectX(this.#data.x[point]), projectY(this.#data.y[point])];
          if (x < -radius || y < -radius || x > width + radius || y > height + radius) continue;
          if (radius < 1.5) {
            // Squares are several times faster, and at this size indistinguishable from circles.
            context.fillRect(x - 0.9 * radius, y - 0.9 * radius, 1.8 * radius, 1.8 * radius);
          } else {
            context.beginPath();
            context.arc(x, y, radius, 0, 2 * Math.PI);
            context.fill();
          }
        }
      };
      const radius = clamp(0.24 * Math.sqrt(width * height * this.#view.zoom / this.#points.length), 0.8, 5);
      const highlighted = this.#matches ?? this.#focus?.points ?? this.#points;
      if (highlighted !== this.#points) drawGroup(this.#points, darkScheme.matches ? "#353a45" : "#e3e2df", Math.min(radius, 3));
      const level = this.#getColourLevel();
      for (const [hue, points] of Map.groupBy(highlighted, (point) => this.#getHue(level, point))) {
        const colour = `oklch(${darkScheme.matches ? "0.75 0.13" : "0.64 0.15"} ${hue} / 0.8)`;
        drawGroup(points, colour, this.#matches ? Math.max(radius, 2.5) : radius);
      }
    }

    /** Show the names of the level that suits the zoom, largest cluster first, omitting those that would overlap. */
    #drawLabels() {
      const { clientWidth: width, clientHeight: height } = this.#canvas;
      const [projectX, projectY] = this.#getProjection();
      const focus = this.#focus;
      const colourLevel = this.#getColourLevel();
      const depth = Math.floor(Math.log(this.#view.zoom / this.#getFocusView().zoom) / Math.log(ZOOM_PER_LEVEL) + 0.01);
      const level = clamp(colourLevel + depth, colourLevel, this.#labels.length - 1);
      const candidates = this.#labels[level].values()
        .filter(({ points }) => !focus || this.#pointClusters[focus.level][points[0]] === focus.cluster)
        .map((label) => {
          label.anchor ??= findAnchor(this.#data, label.points);
          return { label, x: projectX(label.anchor.x), y: projectY(label.anchor.y) };
        })
        .filter(({ x, y }) => x > 0 && y > 0 && x < width && y < height)
        .take(MAX_LABEL_CANDIDATES)
        .toArray();
      for (const { label } of candidates) {
        const name = this.#data.levels[level].names[label.cluster];
        label.element ??= createElement("button", {
          type: "button",
          className: "map-label",
          dir: "auto",
          title: name,
          onclick: () => this.#options.onCluster(level, label.cluster),
        }, name);
        label.element.style.setProperty("--hue", this.#getHue(colourLevel, label.points[0]));
        if (!label.element.isConnected) this.#labelLayer.append(label.element);
      }
      const boxes = [];
      for (const { label: { element }, x, y } of candidates) {
        const { offsetWidth, offsetHeight } = element;
        const left = clamp(x - offsetWidth / 2, 2, width - offsetWidth - 2);
        const top = [0, -1, 1, -2, 2]
          .map((shift) => clamp(y - offsetHeight / 2 + 20 * shift, 2, height - offsetHeight - 2))
          .find((top) => boxes.every((box) => (
            left > box.right + 6 || left + offsetWidth < box.left - 6 || top > box.bottom || top + offsetHeight < box.top)));
        if (top !== undefined) boxes.push({ element, left, top, right: left + offsetWidth, bottom: top + offsetHeight });
      }
      const visible = new Set(boxes.map(({ element }) => element));
      for (const element of [...this.#labelLayer.children].filter((child) => !visible.has(child))) {
        if (element === document.activeElement) this.#canvas.focus({ preventScroll: true });
        element.remove();
      }
      for (const { element, left, top } of boxes) element.style.translate = `${Math.round(left)}px ${Math.round(top)}px`;
    }
  }

  /**
   * Draw the map in `container`, and return an object with the methods `focus` and `search`.
   *
   * `options` may have `level` (the level that colours the whole map), `query`, and the callbacks
   * `onDocument(point)`, `onCluster(level, cluster)` and `onQuery(text)`.
   */
  covey.createMap = (container, data, options = {}) => new DocumentMap(container, data, options);
}
