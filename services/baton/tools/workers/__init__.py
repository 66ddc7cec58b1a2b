"""Users' Python tools run in worker processes, so that a call can be stopped and harms no other.

    executor ──starts──► fork server ──forks──► workers
        └────────────── a socket to each ──────────┘

The fork server is a fresh interpreter that holds nothing of Baton's. It imports the tools' modules
once, and forks a worker in milliseconds. A worker makes one call at a time and is then reused.
Async calls that are safe to repeat all share one worker, since losing it only means making them
again. Every process ends when its socket closes, so none outlives the executor.

Python workflows are run by workers of the same fork server: see `baton.functions`.

`calls`, `pool`, `forks` and `child` run in the executor, and the other modules in its children.

A shared call that is about to start a program, or change the folder or the environment, is made
again in a worker of its own, as are that tool's later calls. So is every shared call if their
worker dies or its loop is blocked. A program that a tool leaves running ends with its worker,
unless it has a session of its own.
"""
