# For Zensical. `make site` first gathers docs/, and the files that it links to, in `docs_dir`.
site_name: Baton
site_description: Runs language-model agent tasks, one or a million, and returns checked results.
docs_dir: build/manual
use_directory_urls: false

validation: {invalid_links: true, invalid_link_anchors: true}

theme:
  font: false # Its default comes from Google.
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}
extra: {generator: false}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # As git hosts do.

nav:
  - index.md
  - Start:
      - start/first-run.md
      - start/from-langgraph.md
      - start/from-temporal.md
      - start/from-curator.md
  - Guides:
      - guides/workflows.md
      - guides/python.md
      - guides/planning.md
      - guides/tools.md
      - guides/approvals.md
      - guides/memory.md
      - guides/batches.md
      - guides/data-sets.md
      - guides/evaluation.md
      - guides/tuning.md
      - guides/models.md
      - guides/triton.md
      - guides/calling.md
      - guides/serving.md
      - guides/webhooks.md
      - guides/deploy.md
      - guides/own-code.md
      - guides/backup.md
      - guides/keys.md
      - guides/console.md
      - guides/monitoring.md
  - Reference:
      - reference/workflow.md
      - reference/templates.md
      - reference/files.md
      - reference/cli.md
      - reference/configuration.md
      - reference/python.md
      - reference/api.md
      - reference/openai-endpoint.md
      - reference/errors.md
      - reference/metrics.md
      - reference/limits.md
      - reference/model-servers.md
      - reference/workers.md
      - Chart values: source/charts/baton/values.yaml.md
      - Changelog: source/CHANGELOG.md
  - Explanation:
      - explanation/architecture.md
      - explanation/guarantees.md
      - explanation/security.md
      - explanation/reuse.md
      - explanation/admission.md
      - explanation/performance.md
      - explanation/measurements.md
