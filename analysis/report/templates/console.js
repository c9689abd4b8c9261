// The console's requests and event handlers. Requires viewer.js and console_view.js.
// The page polls and the server never pushes, so a stalled or hidden page costs the run nothing.

const MESSAGES_POLL_MS = 250;
const STATE_POLL_MS = 1000;
const UNPACED_SLOWDOWN = 4;
const REPLAY_DURATION_MS = 30_000;
// The run has not been written yet, or is being rolled back.
const TRANSIENT_HTTP_STATUSES = [400, 503];

const token = new URLSearchParams(location.search).get("token");
const tickSlider = getElement("tick-slider");
const episodeViewer = new EpisodeViewer(document.querySelector(".episode-viewer"), {
  loadMore: async () => {
    if (currentRun && !document.hidden) await refreshEpisodes();
  },
  getStride: getSlowdown,
});

let currentRun = null; // the latest response of /state
let currentMessages = {}; // the latest response of /wire
let lastRequestId = 0; // of /wire
let renderedRequestId = 0;
let faultChangeCount = 0;
let toggleQueue = Promise.resolve();
let isSubmitting = false;
let isReplaying = false;

/** A run with no --pace needs the CPU, so its page is updated less often. */
function getSlowdown() {
  return currentRun?.is_unpaced ? UNPACED_SLOWDOWN : 1;
}

function getSelectedTick() {
  return isLive(currentRun) ? currentRun.tick : tickSlider.valueAsNumber;
}

/** For a request that will be repeated. `refreshState` reports a lost connection. */
function ignoreError() {}

/** Return an endpoint's JSON, by POST if there is a `body`. An HTTP error has a `status`. */
async function fetchJson(path, { query = {}, body } = {}) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`${path}?${new URLSearchParams({ token, ...query })}`, options);
  const result = await response.json();
  if (!response.ok) {
    const error = new Error(result.error);
    error.status = response.status;
    throw error;
  }
  return result;
}

/** Call `callback` repeatedly while the page is visible, with `intervalMs` between calls. */
async function startPolling(callback, intervalMs) {
  if (!document.hidden) await callback().catch(ignoreError);
  setTimeout(startPolling, intervalMs * getSlowdown(), callback, intervalMs);
}

async function refreshMessages(tick) {
  lastRequestId += 1;
  const requestId = lastRequestId;
  const messages = await fetchJson("wire", { query: { team: currentRun.team, tick } });
  // Responses can arrive out of order.
  const hasNewerTick = isLive(currentRun) && messages.tick > currentMessages.tick;
  if (requestId < renderedRequestId && !hasNewerTick) return;
  renderedRequestId = requestId;
  currentMessages = messages;
  renderPositions(currentRun, messages, queueMaskToggle);
  renderTransmissions(currentRun, messages);
}

function refreshEpisodes() {
  const query = { team: currentRun.team, tick: getSelectedTick() };
  return fetchJson("episodes", { query }).then((data) => episodeViewer.load(data), ignoreError);
}

function renderCharts() {
  renderLanguage(currentRun, currentMessages);
  renderCurves(currentRun);
}

async function refreshSelectedTick() {
  await refreshMessages(getSelectedTick());
  renderCharts();
}

function refreshAllPanels() {
  return Promise.all([refreshSelectedTick(), refreshEpisodes()]);
}

async function refreshState() {
  const previousRun = currentRun;
  const previousChangeCount = faultChangeCount;
  try {
    const run = await fetchJson("state", { query: { team: getElement("team").value } });
    if (faultChangeCount !== previousChangeCount) {
      run.fixed_positions = currentRun.fixed_positions; // the response may predate the change
    }
    currentRun = run;
  } catch (error) {
    handleStateError(error);
    return;
  }
  getElement("page").disabled = false;
  renderStatus(currentRun);
  if (!previousRun) showExampleArgument();
  if (previousRun?.state !== currentRun.state || previousRun?.team !== currentRun.team) {
    tickSlider.max = Math.max(currentRun.tick - 1, 0);
    tickSlider.value = tickSlider.max;
    await refreshAllPanels();
    const prefersReducedMotion = matchMedia("(prefers-reduced-motion)").matches;
    episodeViewer.setPlaying(isLive(currentRun) && !prefersReducedMotion);
  } else if (isLive(currentRun)) {
    renderCharts();
  }
}

function handleStateError(error) {
  if (TRANSIENT_HTTP_STATUSES.includes(error.status)) {
    renderUnavailable("Waiting for the run", error.message);
    return;
  }
  const command = currentRun?.watch_command ?? "bitspeak watch";
  const advice = `To see this run again, use: ${command}`;
  renderUnavailable("Disconnected: the console has stopped.", advice);
  setReplaying(false);
}

/** Show a live run's latest messages, or the next frame of a replay. */
async function advanceTick() {
  if (!currentRun || getElement("page").disabled) return;
  if (isLive(currentRun)) {
    await refreshMessages(0); // for a live run, the latest messages without waiting for a tick
  } else if (isReplaying) {
    tickSlider.stepUp(Math.ceil((tickSlider.max * MESSAGES_POLL_MS) / REPLAY_DURATION_MS));
    if (tickSlider.value === tickSlider.max) setReplaying(false);
    await refreshSelectedTick();
  }
}

function setReplaying(isEnabled) {
  isReplaying = isEnabled;
  setText("replay-button", isEnabled ? "Pause" : "Replay");
  episodeViewer.setPlaying(isEnabled);
}

function toggleReplay() {
  if (!isReplaying && tickSlider.value === tickSlider.max) tickSlider.value = 0;
  setReplaying(!isReplaying);
  if (isReplaying) refreshEpisodes();
}

/** Send the arguments of `ConsoleApi.change_faults`, and show the result or the error. */
async function changeFaults(change) {
  try {
    const result = await fetchJson("fault", { body: change });
    currentRun.fixed_positions = result.fixed_positions;
    faultChangeCount += 1;
    setText("fault-result", `Saved at tick ${formatCount(result.tick)}.`);
    await refreshMessages(result.tick);
  } catch (error) {
    setText("fault-result", error.message);
  }
}

/** What a click does depends on the result of the previous one, so they are run in sequence. */
function queueMaskToggle(position) {
  toggleQueue = toggleQueue.then(() => {
    const activeSpecs = currentRun.fixed_positions[position];
    return changeFaults(activeSpecs ? { mend: activeSpecs } : { specs: [`mask:${position}`] });
  });
}

function showExampleArgument() {
  getElement("fault-argument").value = currentRun.fault_examples[getElement("fault-kind").value];
}

function buildFaultSpec(kind, argument) {
  const isCompleteSpec = /^[a-z]/i.test(argument);
  if (isCompleteSpec) return argument;
  // The argument may be empty, or have only options such as "/from=a" and "@10..20".
  const hasValue = /^[^@/]/.test(argument);
  return hasValue ? `${kind}:${argument}` : `${kind}${argument}`;
}

async function submitFault(event) {
  event.preventDefault();
  if (isSubmitting) return;
  isSubmitting = true;
  const argument = getElement("fault-argument").value.trim();
  await changeFaults({ specs: [buildFaultSpec(getElement("fault-kind").value, argument)] });
  isSubmitting = false;
}

/** The second click of a double click submits nothing, however soon the first is answered. */
function preventDoubleSubmit(event) {
  if (event.detail > 1 && event.target.type === "submit") event.preventDefault();
}

getElement("replay-button").onclick = toggleReplay;
tickSlider.oninput = () => renderCurves(currentRun);
tickSlider.onchange = () => refreshAllPanels().catch(ignoreError);
getElement("team").onchange = refreshState;
getElement("fault-kind").onchange = showExampleArgument;
getElement("clear-faults").onclick = () => changeFaults({ clear: true });
getElement("fault-form").onclick = preventDoubleSubmit;
getElement("fault-form").onsubmit = submitFault;
window.onresize = () => {
  if (currentRun) renderCharts();
};
startPolling(refreshState, STATE_POLL_MS);
startPolling(advanceTick, MESSAGES_POLL_MS);
