"""The web console: static files that call the API like any other client.

`static/` holds ES modules and one stylesheet, with no build step, and the gateway reads them when
it starts. `main.js` maps addresses to pages. Make any button that changes something with
`action.js`, and give a form to `drafts.js` if what is typed in it should last.
"""
