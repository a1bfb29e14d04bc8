# Builds the book from its recorded runs, and publishes it on the gh-pages branch.
# Once, in the repository's Settings > Pages, choose "Deploy from a branch" and gh-pages.
# It is a branch, not a Pages artifact, because Colab opens the site's notebooks from there.
name: Publish the book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: write

concurrency:
  group: pages
  cancel-in-progress: true

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - name: Build the site
        run: ccm build
      - name: Check every page in a browser
        run: python -m pytest tests/book
        env:
          CCM_STRICT: "1"
          CCM_CHROMIUM: google-chrome
      - name: Publish
        env:
          GIT_INDEX_FILE: ${{ runner.temp }}/site-index
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git --work-tree=_build/html add --all --force
          commit=$(git commit-tree "$(git write-tree)" -m "Publish the book of $GITHUB_SHA")
          git push --force origin "$commit:refs/heads/gh-pages"
