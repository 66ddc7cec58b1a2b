"""Running rows again after an edit, without paying again for what is unchanged.

Nothing is stored for this. Trails already hold each call and what it gave, so a row's task is
handed those of the row's earlier tasks, and `baton.worker.reuse` answers its calls from them.

Calls are the unit, and not steps, because a call's request is exactly what decided its answer: no
analysis of templates can be wrong about it. Checks and `keep` are simply applied again. A reused
call is written to the new trail too, so exports and scores need no other. The task's header also
names the tools with side effects that those tasks may have called, and a call of one that cannot
be reused ends the task.
"""
