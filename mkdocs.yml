site_name: rlinfer
site_description: Confidence intervals and tests for the value of policies in sequential decisions
strict: true
# Plain .html files, so that the built site also opens straight from a folder.
use_directory_urls: false
hooks: [scripts/site_hooks.py]
watch: [rlinfer, vignettes, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # Code is coloured at build time, so the site loads nothing from the network.
  highlightjs: false
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that code hosts make.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start here:
      - From your question to the call: index.md
      - Coming from another package: other-packages.md
      - Glossary: glossary.md
  - Tutorials:
      - About the vignettes: vignettes/README.md
      - vignettes/1_first_analysis.md
      - vignettes/2_the_interval.md
      - vignettes/3_learning_a_policy.md
      - vignettes/4_when_not_to_trust_it.md
      - vignettes/5_diabetes.md
      - vignettes/6_action_sets.md
      - vignettes/7_risk_curve.md
      - vignettes/8_pooling.md
      - vignettes/9_pilot_to_trial.md
      - vignettes/10_event_study.md
      - vignettes/11_prices.md
  - How-to:
      - The formula: formula.md
      - Preparing data: data.md
      - Missing values: missing.md
      - Many covariates: boosted.md
      - People who differ, drift and drop out: panels.md
      - What the value is: horizons.md
      - Cohorts: cohorts.md
      - Policies: policies.md
      - Doses: doses.md
      - Readable rules and budgets: rules.md
      - Results: results.md
      - For whom, and by how much: subgroups.md
      - Delayed effects: delayed-effects.md
      - Tables and plots: reports.md
      - Checks: checks.md
      - What no check can see: sensitivity.md
      - Simulation studies: studies.md
      - On-policy evaluation: online.md
      - Action sets: action-sets.md
      - Diabetes: diabetes.md
      - Recommendation: recommendation.md
      - Your own estimator or learner: extending.md
  - Methods:
      - The sieve and SAVE: methods.md
      - Smoothing: smoothing.md
      - DRL, IPW and AIPW: weighting.md
      - Finite MDPs: finite-mdps.md
      - Validation: validation.md
      - Safeguards: safeguards.md
  - Reference:
      - What combines with what: combinations.md
      - Files: files.md
      - Command line: command-line.md
      - Performance: performance.md
      - Limits: limits.md
      - Outside data: outside-data.md
      - Changelog: CHANGELOG.md
      - Architecture: architecture.md
      - "API: values": api.md
      - "API: action sets": api-action-sets.md
      - "API: applications": api-applications.md
