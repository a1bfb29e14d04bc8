# Read by `ccm build`, which executes the chapters and then builds book/ as the site's root.
title: Concept credible models
author: The ccm-lib contributors
copyright: "2026"
only_build_toc_files: true

repository:
  # Set this to https://github.com/OWNER/NAME, and each chapter gains Binder and Colab buttons.
  url: ""
  branch: main

execute:
  execute_notebooks: "off" # papermill has executed them

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath, html_image]

html:
  favicon: _static/icon.svg

bibtex_bibfiles: [references.bib]

sphinx:
  recursive_update: true
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.autosummary
    - sphinx.ext.napoleon
    - ccm_lib.publish.sphinx_extension
  config:
    project: Concept credible models
    language: en
    html_use_index: false
    html_context: { default_mode: auto }
    mathjax_path: tex-svg-full.js # a local copy: the site needs no network
    mathjax3_config:
      options: { enableMenu: false }
    myst_heading_anchors: 3
    myst_dmath_double_inline: true
    nb_render_markdown_format: myst
    nb_merge_streams: true
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_inherit_docstrings: false # scikit-learn's refer to pages of its own site
    autosummary_generate: false
    napoleon_google_docstring: false
    napoleon_use_ivar: true
    strip_signature_backslash: true # or coef_ would lose its underscore
    napoleon_use_rtype: false
    toc_object_entries_show_parents: hide
    copybutton_prompt_text: '>>> |\.\.\. ' # an example is copied without its prompts and output
    copybutton_prompt_is_regexp: true
    bibtex_cite_id: "{key}"
    bibtex_default_style: plain
    bibtex_reference_style: author_year
