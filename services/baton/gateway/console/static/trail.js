// What a task's events say about it so far. This file draws nothing.

const HAS_OUTPUT = ["verified", "unverified"];

/** The path of a step in the plan of `scope`. */
export const pathOf = (scope, name) => (scope ? `${scope}/${name}` : name);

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
  /** The event that ended each step, by its path. */
  #endings = new Map();

  add(event) {
    this.events.push(event);
    if (event.planned) this.#forgetReplaced(event);
    if (event.submitted || event.planned) this.plans.set(event.step, event);
    if (event.step_ended) this.#endings.set(event.step, event);
    if (event.asked) this.questions.set(event.asked.question_id, event.asked);
    if (event.answered) this.questions.delete(event.answered.question_id);
    if (event.ended) {
      this.ended = true;
      this.questions.clear();
    }
  }

  /** How each of a plan's steps stands, by name. `steps` is a list of {name, needs}. */
  statesOf(scope, steps) {
    const needsOf = new Map(steps.map(({ name, needs }) => [name, needs]));
    const endings = new Map();
    // An ending from before one that it depends on is an earlier plan's.
    const endingOf = (name) => {
      if (!endings.has(name)) {
        const ending = this.#endings.get(pathOf(scope, name));
        const holds = ending && needsOf.get(name).every((n) => endingOf(n)?.number < ending.number);
        endings.set(name, holds ? ending : undefined);
      }
      return endings.get(name);
    };
    const endOf = (name) => endingOf(name)?.step_ended.state;
    const stateOf = ({ name, needs }) => {
      const ready = needs.every((need) => (endOf(need) ?? "failed") !== "failed");
      return endOf(name) ?? this.#unended(pathOf(scope, name), ready);
    };
    return new Map(steps.map((step) => [step.name, stateOf(step)]));
  }

  /** The error that led to a scope's latest plan, if that replaced another. */
  whyReplanned(scope) {
    const { number, planned } = this.plans.get(scope);
    const failedWithin = ({ step, step_ended }) =>
      step_ended?.state === "failed" && (!scope || within(step, scope));
    const failedItself = ({ step, attempt_failed }) => attempt_failed && step === scope;
    const before = this.events.slice(0, number);
    const cause = before.findLast(planned?.revision ? failedWithin : failedItself);
    return (cause?.step_ended ?? cause?.attempt_failed)?.error;
  }

  /** A step has no start event: it is running once the steps that it needs have ended. */
  #unended(step, ready) {
    if (this.ended) return ready ? "stopped" : "not run";
    if ([...this.questions.values()].some((asked) => within(asked.step, step))) return "waiting";
    return ready ? "running" : "pending";
  }

  /** A revised plan keeps only the steps that have an output, and that it has not changed. */
  #forgetReplaced({ step: scope, planned, value: plan }) {
    for (const [name, step] of Object.entries(this.plans.get(scope)?.value.steps ?? {})) {
      const state = this.#endings.get(pathOf(scope, name))?.step_ended.state;
      const same = planned.revision && JSON.stringify(step) === JSON.stringify(plan.steps[name]);
      if (!same || !HAS_OUTPUT.includes(state)) this.#endings.delete(pathOf(scope, name));
    }
  }
}
