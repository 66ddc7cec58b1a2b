// A task's plan as a graph whose steps show how they stand.

import { get, path } from "./api.js";
import { fill, h, keyed } from "./dom.js";
import { excerpt } from "./format.js";
import { graph } from "./graph.js";
import { pathOf } from "./trail.js";
import { note } from "./widgets.js";

/** Gives the element, and `draw`, which brings it up to date with the trail. */
export function planView(id, trail, signal, select) {
  const graphs = new Map(); // By the number of the event that holds the plan.
  const canvas = h("div.scroll");
  const scope = h("select", { "aria-label": "Whose plan", hidden: true, onchange: () => draw() });
  let selected = "";

  async function draw(step = selected) {
    selected = step;
    const scopes = new Map([...trail.plans.keys()].map((each) => [each, each]));
    keyed(scope, scopes, (each) => h("option", { value: each }, each || "The task's own plan"));
    scope.hidden = scopes.size < 2;
    const { number } = trail.plans.get(scope.value);
    if (!graphs.has(number)) {
      graphs.set(number, await get(path`tasks/${id}/graph`, { event: number }, signal));
      return draw(); // The trail may have moved on meanwhile.
    }
    const { steps } = graphs.get(number);
    const states = trail.statesOf(scope.value, steps);
    const cause = trail.whyReplanned(scope.value);
    const boxes = graph(steps, 56, (step) => node(step, states.get(step.name)));
    fill(canvas, cause && replanned(cause), boxes);
  }

  function node({ name, kind, needs }, state) {
    const step = pathOf(scope.value, name);
    const attributes = {
      title: needs.length ? `${name}, after ${needs.join(", ")}` : name,
      "data-state": state,
      "data-place": step,
      "aria-pressed": String(step === selected),
      onclick: () => select(step === selected ? "" : step),
    };
    return h("button.node", attributes, h("strong", name), h("span", `${kind} · ${state}`));
  }

  return { element: h("div.page", scope, canvas), draw };
}

function replanned({ step, message }) {
  const what = step ? h("code", step) : "the answer";
  return note("Planned again after ", what, ` failed: ${excerpt(message, 200)}`);
}
