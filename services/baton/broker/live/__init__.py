"""What calls say while they are under way, from whoever makes them to whoever watches.

None of it is stored. Watchers keep telling every process which tasks they watch, and a call is
sent only if its task is among those. Each piece says where in the call it belongs, so a watcher
that has come late or lost one can tell, and asks for it all again.

Watching changes no answer: a back end folds a stream into the body that it would have got whole,
and reads that. A call's id is made from its hop's and each try bears its time, so a later try
silences an earlier. A call says how long the trail was when its hop began, and its deltas wait for
those events. A slow watcher's pieces merge in its inbox, and slow nobody else.
"""
