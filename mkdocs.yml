# The manual. `make docs` builds it into build/docs/.
site_name: Treadle
site_dir: build/docs
strict: true
use_directory_urls: false # So that the links also work in a browser that opens the files.
exclude_docs: /hooks/
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The default fonts come from the internet.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
extra_css: [tables.css]

# Only what a code host also renders, so that the pages read well there.
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

hooks:
  - docs/hooks/repository_links.py
  - docs/hooks/python_api.py
  - docs/hooks/grpc_api.py
  - docs/hooks/command_help.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client_py/src]
          options:
            docstring_style: google
            filters: ["!^_", "^__(a?iter|await)__$"]
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - index.md
      - tutorial.md
      - concepts.md
  - Guides:
      - guides/install.md
      - Move from another tool:
          - guides/from-multiprocessing.md
          - guides/from-celery.md
          - guides/from-dask.md
      - Run jobs:
          - guides/connect.md
          - guides/run-jobs.md
          - guides/failures.md
          - guides/result-queues.md
          - guides/short-tasks.md
          - guides/command-line.md
      - Process data:
          - guides/mapreduce.md
          - guides/read-files.md
          - guides/save-results.md
      - Write the code of a job:
          - guides/your-code.md
          - guides/worker-state.md
          - guides/nested-jobs.md
          - guides/async-jobs.md
          - guides/routines.md
          - guides/streams.md
      - Work with other tools:
          - guides/asyncio.md
          - guides/types.md
          - guides/joblib.md
          - guides/cluster.md
          - guides/other-languages.md
          - guides/cpp.md
      - Run a server:
          - guides/deploy.md
          - guides/secure.md
          - guides/maintain.md
          - guides/monitor.md
      - Understand performance:
          - guides/slow-jobs.md
          - guides/dashboard.md
          - guides/load-test.md
  - Reference:
      - Python API:
          - treadle: reference/python/treadle.md
          - treadle.aio: reference/python/aio.md
          - treadle.routines: reference/python/routines.md
          - treadle.asyncio: reference/python/asyncio.md
          - treadle.dask: reference/python/dask.md
          - treadle.joblib: reference/python/joblib.md
      - Other interfaces:
          - reference/command.md
          - reference/daemon.md
          - reference/grpc.md
      - What you can rely on:
          - reference/guarantees.md
          - reference/limits.md
          - benchmarks.md
      - Exact rules:
          - reference/mapreduce.md
          - reference/file-formats.md
          - reference/bundles.md
          - reference/engine.md
          - reference/processes.md
          - reference/lane.md
          - reference/routines.md
          - reference/activity.md
          - reference/store.md
  - Project:
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
