// What a task's events say about it so far. This file draws nothing.

/** Whether a path is that step, one of its items or samples, or a step of its subtask. */
export function within(path, step) {
  return (
    path === step || (step !== "" && path.startsWith(step) && "[#/".includes(path[step.length]))
  );
}

export class Trail {
  events = [];
  /** The event with the latest plan, by the path of the step that it is for. "" is the task. */
  plans = new Map();
  /** The questions that still wait, by id. */
  questions = new Map();
  ended = false;
  #states = new Map();

  add(event) {
    this.events.push(event);
    if (event.submitted || event.planned) this.plans.set(event.step, event);
    if (event.planned) this.#forgetFailures(event.step);
    if (event.step_ended) this.#states.set(event.step, event.step_ended.state);
    else if (event.attempt) this.#states.delete(event.step); // A new plan has reused the name.
    if (event.asked) this.questions.set(event.asked.question_id, event.asked);
    if (event.answered) this.questions.delete(event.answered.question_id);
    if (event.ended) {
      this.ended = true;
      this.questions.clear();
    }
  }

  /** A step has no start event: it is running once the steps that it needs have ended. */
  stateOf(step, needs) {
    if (this.#states.has(step)) return this.#states.get(step);
    const ready = needs.every((need) => (this.#states.get(need) ?? "failed") !== "failed");
    if (this.ended) return ready ? "stopped" : "not run";
    if ([...this.questions.values()].some((asked) => within(asked.step, step))) return "waiting";
    return ready ? "running" : "pending";
  }

  #forgetFailures(scope) {
    for (const [step, state] of this.#states) {
      if (state === "failed" && (!scope || step.startsWith(`${scope}/`))) this.#states.delete(step);
    }
  }
}
