site_name: Cutline
site_description: Mastery tests that stop by expected loss, and tests of skill hierarchies
strict: true
use_directory_urls: false  # The built site opens from disk.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
  navigation_depth: 2
hooks: [docs/site/hooks.py]
extra_css: [site/extra.css]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/pass-fail.md
      - tutorials/hierarchy.md
      - tutorials/delivery.md
      - tutorials/partial-credit.md
      - tutorials/programme.md
  - Guides:
      - choosing.md
      - reports.md
      - score-reports.md
      - maintenance.md
      - files.md
      - banks.md
      - content.md
      - server.md
      - administration.md
      - storage.md
      - from-r.md
  - Methods:
      - calibration.md
      - groups.md
      - dif.md
      - multidimensional.md
      - mastery.md
      - designing.md
      - uncertainty.md
      - diagnosis.md
      - hierarchy.md
      - discovery.md
      - adaptive-diagnosis.md
      - checks.md
  - Evidence:
      - studies.md
      - validation-mastery.md
      - validation-hierarchy.md
      - performance.md
  - Reference:
      - commands.md
      - limits.md
      - python.md
  - Project:
      - architecture.md
      - contributing.md
      - changelog.md
