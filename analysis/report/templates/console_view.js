// Rendering the console's data. `run` is a response of /state, and `messages` one of /wire, both
// from orchestrator/console/api.py. Requires viewer.js and charts.js.

const PROCESS_ROLES = ["observer", "env", "explorer"];
// Any other status is unhealthy.
const HEALTHY_STATUS_ICONS = { running: "✓", starting: "…", stopped: "■" };
const BLANK_CELL = { text: " ", className: "symbol" };

function getElement(id) {
  return document.getElementById(id);
}

function isLive(run) {
  return run.state === "running";
}

/** Set the text and class only if they differ, since even an identical write causes a repaint. */
function updateElement(element, text, className = element.className) {
  if (element.textContent !== String(text)) element.textContent = text;
  if (element.className !== className) element.className = className;
}

function setText(id, text) {
  updateElement(getElement(id), text);
}

function setAdvice(text) {
  setText("advice", text);
  getElement("advice").hidden = !text;
}

function setProcessStatus(role, text, className = "") {
  const item = getElement(role);
  updateElement(item.querySelector("span"), text);
  item.className = className;
}

/** Make the table's body show `rows`, reusing its elements. */
function updateTable(table, rows) {
  const body = table.tBodies[0];
  while (body.rows.length > rows.length) {
    body.deleteRow(-1);
  }
  for (const [rowIndex, cells] of rows.entries()) {
    const row = body.rows[rowIndex] ?? body.insertRow();
    for (const [column, text] of cells.entries()) {
      updateElement(row.cells[column] ?? row.insertCell(), text);
    }
  }
}

function appendMissingOptions(menu, values) {
  for (const value of values.slice(menu.length)) {
    appendElement(menu, "option", value).value = value;
  }
}

function renderStatus(run) {
  document.title = `bitspeak: ${run.name}`;
  setText("name", run.name);
  setText("description", `${run.description}.`);
  setText("state", `${run.state[0].toUpperCase()}${run.state.slice(1)}.`);
  if (isLive(run) || run.state === "finished") {
    setAdvice(run.recovery);
  } else {
    setAdvice(`${run.error ?? ""} This page follows it again after: ${run.resume}`);
  }
  renderProcesses(run);
  renderFaultControls(run);
  appendMissingOptions(getElement("team"), run.teams);
  getElement("team-controls").hidden = run.teams.length < 2;
  getElement("replay-controls").hidden = isLive(run);
}

function renderProcesses(run) {
  for (const role of PROCESS_ROLES) {
    const status = isLive(run) ? (run.health[role] ?? "starting") : "stopped";
    const pid = run.services?.[role]?.pid;
    let text = `${HEALTHY_STATUS_ICONS[status] ?? "✗"} ${status}`;
    if (pid && status !== "starting") text += `, pid ${pid}`;
    setProcessStatus(role, text, status in HEALTHY_STATUS_ICONS ? "" : "unhealthy");
  }
}

function renderFaultControls(run) {
  appendMissingOptions(getElement("fault-kind"), Object.keys(run.fault_examples));
  getElement("fault-fields").disabled = !isLive(run);
  if (!isLive(run)) {
    setText("hint", "Sent above, received below. Only a run in training accepts faults.");
    setText("scheduled-faults", "");
    setText("fault-result", "");
    return;
  }
  setText("hint", `Sent above, received below. Click a ${run.space.unit} to mask or unmask it.`);
  const scheduled = run.fault_spans
    .filter(([start]) => start > run.tick + 1)
    .map(([start, , label]) => `${label} at tick ${start}`);
  setText("scheduled-faults", scheduled.length > 0 ? `Scheduled: ${scheduled.join(", ")}` : "");
}

/** Show that /state failed, so the health of the processes is unknown, and disable the page. */
function renderUnavailable(stateText, advice) {
  setText("state", stateText);
  setAdvice(advice);
  for (const role of PROCESS_ROLES) {
    setProcessStatus(role, "? unknown");
  }
  setText("hint", "");
  setText("fault-result", "");
  getElement("page").disabled = true;
  getElement("replay-controls").hidden = true;
}

/** Show the latest message as one button per position, which calls `onClick(position)`. */
function renderPositions(run, messages, onClick) {
  const container = getElement("positions");
  for (let position = container.children.length; position < run.space.length; position++) {
    const button = appendElement(container, "button");
    button.type = "button";
    button.ariaLabel = `Mask ${run.space.unit} ${position}`;
    button.onclick = () => onClick(position);
    appendElement(button, "small", position);
    appendElement(button, "span"); // sent
    appendElement(button, "span"); // received
  }
  const latest = messages.transmissions?.[0];
  const cells = latest ? getSymbolCells(latest, run.space.is_bits) : [];
  for (const [position, button] of [...container.children].entries()) {
    const { sent = BLANK_CELL, received = BLANK_CELL } = cells[position] ?? {};
    const [, sentElement, receivedElement] = button.children;
    updateElement(sentElement, sent.text, sent.className);
    updateElement(receivedElement, received.text, received.className);
    button.disabled = !isLive(run);
    button.ariaPressed = isLive(run)
      ? position in run.fixed_positions
      : receivedElement.classList.contains("fixed");
  }
}

function renderTransmissions(run, messages) {
  if (!("tick" in messages)) return;
  setText("tick", `Showing tick ${formatCount(messages.tick)} of ${formatCount(run.ticks)}`);
  setText("channel", messages.faults.replaceAll("+", " + ") || "clean");
  const { transmissions } = messages;
  const isBetweenAgents = transmissions.some(({ sender, receiver }) => sender !== receiver);
  const senders = new Set(transmissions.map(({ sender }) => sender));
  const table = getElement("transmissions");
  table.classList.toggle("multi-agent", isBetweenAgents || senders.size > 1);
  const rows = transmissions.map(({ tick, sender, receiver, sent, received }) => {
    const agents = isBetweenAgents ? `${sender} to ${receiver}` : sender;
    return [tick, agents, sent, received];
  });
  updateTable(table, rows);
}

function renderLanguage(run, messages) {
  const { lexicon = [], positions = [], selects_candidate: selectsCandidate = false } = messages;
  const vocabularySize = formatCount(messages.vocabulary_size ?? 0);
  const messageCount = formatCount(messages.message_count ?? 0);
  const explanation = selectsCandidate
    ? "The report has the item that each means."
    : "A message means the action that follows it more than half the time.";
  setText(
    "language-summary",
    `${vocabularySize} distinct messages among the last ${messageCount}. ${explanation}`,
  );
  drawPositionStatistics(getElement("position-statistics"), positions, run.space.unit);
  const table = getElement("lexicon");
  table.classList.toggle("no-meanings", selectsCandidate);
  const rows = lexicon.map(({ message, frequency, meaning }) => [
    message,
    formatPercent(frequency),
    meaning ?? "–",
  ]);
  updateTable(table, rows);
}

/** Return the end of the tick axis. In a live run it doubles, so the charts seldom rescale. */
function getAxisEndTick(run) {
  if (!isLive(run)) return Math.max(run.tick, 1);
  const powerOfTwo = 2 ** Math.ceil(Math.log2(run.tick + 100));
  return Math.max(Math.min(run.ticks, powerOfTwo), 1);
}

function getReturnTitle({ policy_name: policyName, episodes_per_point: episodeCount }) {
  if (!episodeCount) return "Return";
  const noun = episodeCount > 1 ? "episodes" : "episode";
  return `Return of ${policyName}, ${formatCount(episodeCount)} ${noun} per point`;
}

function renderCurves(run) {
  const { curves, baselines } = run;
  const options = {
    endTick: getAxisEndTick(run),
    faultSpans: run.fault_spans,
    cursorTick: isLive(run) ? undefined : getElement("tick-slider").valueAsNumber,
  };
  const returnOptions = { ...options, baselines, hasFaultLabels: true };
  drawCurve(getElement("returns"), getReturnTitle(curves), curves.returns ?? [], returnOptions);
  drawBaselineLegend(getElement("legend"), baselines);
  drawCurve(getElement("vocabulary"), "Distinct messages sent", curves.vocabulary ?? [], options);
}
