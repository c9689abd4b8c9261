"use strict";
// The episode viewer, which the report and the console share. Its data is described in
// analysis/report/viewer/episodes.py. Text enters a page only through textContent, never as HTML.

const STEP_INTERVAL_MS = 250;
const EPISODE_PAUSE_MS = 1000;
// A radius is in the environment's units.
const ENTITY_STYLES = {
  landmark: { color: "#595959", radius: 0.05 },
  obstacle: { color: "#ccc", radius: 0.2 },
  team: { color: "#0072b2", radius: 0.07 },
};
const OTHER_AGENT_STYLE = { color: "#a84800", radius: 0.06 };
const MAX_LABELED_ENTITIES = 12;
const MIN_VIEW_RADIUS = 0.5;
const VIEW_MARGIN = 0.45;

function appendElement(parent, tag, text = "", className = "") {
  const element = document.createElement(tag);
  element.textContent = text;
  element.className = className;
  return parent.appendChild(element);
}

function formatCount(count) {
  return count.toLocaleString("en");
}

/** Round to 3 significant digits, but keep the integer part, as analysis/formatting.py does. */
function formatSignificant(value) {
  const options = {
    maximumSignificantDigits: 3,
    maximumFractionDigits: 0,
    roundingPriority: "morePrecision",
  };
  return value.toLocaleString("en", options).replace("-", "−");
}

/** Return a percentage, with decimals where it would round to 0% or 100%. */
function formatPercent(fraction) {
  const isExtreme = (fraction > 0 && fraction < 0.01) || (fraction > 0.99 && fraction < 1);
  return `${(100 * fraction).toFixed(isExtreme ? 2 : 0)}%`;
}

/** Return the symbols of a message such as "0110" or "[3, 1]". Any other text is one symbol. */
function splitMessage(message, isBits) {
  if (isBits) return [...message];
  if (/^\[.*\]$/.test(message)) return message.slice(1, -1).split(", ").filter(Boolean);
  return [message];
}

function createSymbolCell(symbol, isBits) {
  return { text: symbol ?? " ", className: isBits && symbol === "1" ? "symbol high" : "symbol" };
}

/** Return `{ sent, received }` for each position of a transmission, each `{ text, className }`. */
function getSymbolCells({ sent, received, fixed = [] }, isBits) {
  const sentSymbols = splitMessage(sent, isBits);
  const receivedSymbols = splitMessage(received ?? sent, isBits);
  const length = Math.max(sentSymbols.length, receivedSymbols.length, 1);
  return Array.from({ length }, (_, position) => {
    const sentCell = createSymbolCell(sentSymbols[position], isBits);
    const receivedCell = createSymbolCell(receivedSymbols[position], isBits);
    if (fixed.includes(position)) {
      receivedCell.className += " fixed";
    } else if (sentSymbols[position] !== receivedSymbols[position]) {
      receivedCell.className += " altered";
    }
    return { sent: sentCell, received: receivedCell };
  });
}

function appendTransmission(parent, transmission, isBits) {
  if (transmission.sender !== transmission.receiver) {
    appendElement(parent, "div", `${transmission.sender} to ${transmission.receiver}`, "muted");
  }
  const grid = appendElement(parent, "div", "", "transmission");
  const rowNames = ["sent", "received"].filter((name) => name in transmission);
  const rowLabels = appendElement(grid, "div", "", "row-labels");
  appendElement(rowLabels, "small", "\u00a0");
  for (const name of rowNames) {
    appendElement(rowLabels, "span", name);
  }
  for (const [position, cells] of getSymbolCells(transmission, isBits).entries()) {
    const column = appendElement(grid, "div");
    appendElement(column, "small", position);
    for (const name of rowNames) {
      appendElement(column, "span", cells[name].text, `${cells[name].className} ${name}`);
    }
  }
}

/** Append a term to a <dl>, and return the <dd> of its description. */
function appendDefinition(list, term, description = "") {
  appendElement(list, "dt", term);
  return appendElement(list, "dd", description);
}

function appendObservation(list, role, observation, action) {
  if (!observation || Object.keys(observation).length === 0) return;
  const container = appendDefinition(list, `${role} sees`);
  for (const feature of observation.features ?? []) {
    appendElement(container, "span", feature, "feature");
  }
  for (const { src, note } of observation.images ?? []) {
    const image = appendElement(container, "img");
    image.src = src;
    image.alt = `What the ${role} sees`;
    if (note) appendElement(container, "div", note, "muted");
  }
  if (observation.candidates) {
    const candidateList = appendElement(container, "ol");
    candidateList.start = 0;
    for (const [index, text] of observation.candidates.entries()) {
      if (action === `candidate ${index}`) {
        appendElement(candidateList, "li", `${text} ← chosen`, "selected");
      } else {
        appendElement(candidateList, "li", text);
      }
    }
  }
  if (observation.omitted_candidates) {
    const text = `and ${formatCount(observation.omitted_candidates)} more candidates`;
    appendElement(container, "div", text, "muted");
  }
}

function appendAgent(parent, agent) {
  const list = appendElement(parent, "dl");
  if (agent.action) {
    const suffix = agent.explored ? " (not the Explorer's choice)" : "";
    appendDefinition(list, "Action", agent.action + suffix);
  }
  if ("reward" in agent) appendDefinition(list, "Reward", formatSignificant(agent.reward));
  appendObservation(list, "Observer", agent.observer, agent.action);
  appendObservation(list, "Explorer", agent.explorer, agent.action);
}

function renderStep(parent, step, isBits) {
  parent.replaceChildren();
  if (step.faults) appendElement(parent, "div", `Channel: ${step.faults}`, "muted");
  for (const agent of step.agents) {
    // Only in a log that is not a run's does an agent hold its own transmissions.
    const hasLoggedName = agent.transmissions && agent.name;
    if (step.agents.length > 1 || hasLoggedName) appendElement(parent, "h4", agent.name);
    const transmissions =
      agent.transmissions ?? step.transmissions.filter(({ receiver }) => receiver === agent.name);
    for (const transmission of transmissions) {
      appendTransmission(parent, transmission, isBits);
    }
    appendAgent(parent, agent);
  }
  const [messageCount, agentCount] = step.omitted;
  if (messageCount > 0 || agentCount > 0) {
    const text = `${messageCount} more messages and ${agentCount} more agents are not shown.`;
    appendElement(parent, "p", text, "muted");
  }
}

/** Return a projection onto a square canvas that shows every one of `entities`. */
function createProjection(canvas, entities) {
  const xs = entities.map(([, , x]) => x);
  const ys = entities.map(([, , , y]) => y);
  const left = Math.min(...xs);
  const right = Math.max(...xs);
  const bottom = Math.min(...ys);
  const top = Math.max(...ys);
  const viewRadius = Math.max(MIN_VIEW_RADIUS, (right - left) / 2, (top - bottom) / 2);
  const center = canvas.width / 2;
  const scale = center / (VIEW_MARGIN + viewRadius);
  const toPixels = ([, , x, y]) => [
    center + scale * (x - (left + right) / 2),
    center - scale * (y - (bottom + top) / 2),
  ];
  return { scale, toPixels };
}

/**
 * Draw a particle environment from above, with each entity's trajectory up to `stepIndex`.
 * @param frames for each step of the episode, its entities as [name, kind, x, y].
 */
function drawEntities(canvas, frames, stepIndex) {
  const { scale, toPixels } = createProjection(canvas, frames.flat());
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.lineWidth = 2;
  context.font = "16px sans-serif";
  context.textAlign = "center";
  const entities = frames[stepIndex];
  // Agents come first in the list, and are drawn last so that they are on top.
  for (const [index, entity] of [...entities.entries()].reverse()) {
    const [name, kind] = entity;
    const style = ENTITY_STYLES[kind] ?? OTHER_AGENT_STYLE;
    context.strokeStyle = style.color;
    context.fillStyle = style.color;

    context.beginPath();
    for (const frame of frames.slice(0, stepIndex + 1)) {
      context.lineTo(...toPixels(frame[index] ?? entity));
    }
    context.stroke();

    const [x, y] = toPixels(entity);
    const radius = scale * style.radius;
    context.beginPath();
    if (kind === "landmark") {
      context.rect(x - radius, y - radius, 2 * radius, 2 * radius);
    } else {
      context.arc(x, y, radius, 0, 2 * Math.PI);
    }
    context.fill();

    if (kind !== "obstacle" && entities.length <= MAX_LABELED_ENTITIES) {
      context.fillText(name, x, kind === "team" ? y - radius - 5 : y + radius + 16);
    }
  }
}

/** Shows one step of one episode at a time, and can play through them. */
class EpisodeViewer {
  #episodeMenu;
  #playButton;
  #stepSlider;
  #stepLabel;
  #canvas;
  #stepPanel;
  #loadMore;
  #getStride;
  #episodes = [];
  #isBits = true;
  #isPlaying = false;
  #timer;

  /**
   * @param root the element from the `episode_viewer` macro.
   * @param loadMore is awaited after the last episode has played, and should `load` others.
   *   Without it, playback stops there.
   * @param getStride returns the number of steps by which playback advances at a time.
   */
  constructor(root, { loadMore, getStride = () => 1 } = {}) {
    this.#episodeMenu = root.querySelector("select");
    this.#playButton = root.querySelector("button");
    this.#stepSlider = root.querySelector("input");
    this.#stepLabel = root.querySelector("output");
    this.#canvas = root.querySelector("canvas");
    this.#stepPanel = root.querySelector(".step");
    this.#loadMore = loadMore;
    this.#getStride = getStride;

    this.#stepSlider.oninput = () => {
      this.setPlaying(false);
      this.#render();
    };
    this.#episodeMenu.onchange = () => {
      this.setPlaying(false);
      this.#selectEpisode(this.#episodeMenu.selectedIndex);
    };
    this.#playButton.onclick = () => {
      const isAtEnd = !this.#loadMore && this.#isLastStep && this.#isLastEpisode;
      if (!this.#isPlaying && isAtEnd) this.#selectEpisode(0);
      this.setPlaying(!this.#isPlaying);
    };
  }

  /** Replace the episodes, unless `data` has none. */
  load(data) {
    if (data.episodes.length === 0) return;
    this.#episodes = data.episodes;
    this.#isBits = data.is_bits;
    this.#episodeMenu.replaceChildren();
    for (const episode of data.episodes) {
      appendElement(this.#episodeMenu, "option", episode.name);
    }
    this.#selectEpisode(0);
  }

  setPlaying(isPlaying) {
    this.#isPlaying = isPlaying;
    this.#playButton.textContent = isPlaying ? "Pause" : "Play";
    clearTimeout(this.#timer);
    if (isPlaying) {
      const delay = this.#isLastStep ? EPISODE_PAUSE_MS : STEP_INTERVAL_MS * this.#getStride();
      this.#timer = setTimeout(() => this.#advance(), delay);
    }
  }

  get #isLastStep() {
    return this.#stepSlider.value === this.#stepSlider.max;
  }

  get #isLastEpisode() {
    return this.#episodeMenu.selectedIndex === this.#episodes.length - 1;
  }

  async #advance() {
    if (this.#episodes.length > 0 && !this.#isLastStep) {
      this.#stepSlider.valueAsNumber += this.#getStride();
      this.#render();
    } else if (!this.#isLastEpisode) {
      this.#selectEpisode(this.#episodeMenu.selectedIndex + 1);
    } else if (this.#loadMore) {
      await this.#loadMore();
    } else {
      this.#isPlaying = false;
    }
    this.setPlaying(this.#isPlaying);
  }

  #selectEpisode(index) {
    this.#episodeMenu.selectedIndex = index;
    this.#stepSlider.value = 0;
    this.#render();
  }

  #render() {
    if (this.#episodes.length === 0) return;
    const { steps, omitted_steps: omittedCount } = this.#episodes[this.#episodeMenu.selectedIndex];
    this.#stepSlider.max = steps.length - 1;
    const stepIndex = this.#stepSlider.valueAsNumber;

    let label = `step ${steps[stepIndex].step} of ${steps.at(-1).step}`;
    if (omittedCount > 0) label += `, and ${omittedCount} more not shown`;
    this.#stepLabel.textContent = label;
    const isSingleStep = steps.length === 1 && omittedCount === 0;
    this.#stepSlider.hidden = isSingleStep;
    this.#stepLabel.hidden = isSingleStep;

    this.#stepPanel.classList.toggle("multi-agent", steps[0].agents.length > 1);
    renderStep(this.#stepPanel, steps[stepIndex], this.#isBits);

    const hasEntities = steps[0].entities?.length > 0;
    this.#canvas.hidden = !hasEntities;
    if (hasEntities) {
      const frames = steps.map((step) => step.entities);
      drawEntities(this.#canvas, frames, stepIndex);
    }
  }
}
