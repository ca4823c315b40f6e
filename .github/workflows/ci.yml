name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test demo test-install

  lint-and-pytorch:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint docs test-torch

  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: ndtensor
      - uses: actions/checkout@v4
        with:
          repository: data-apis/array-api-tests
          ref: 55fcc60179efa2680ddd6cd926ddf17b83530e2b
          submodules: true
          path: array-api-tests
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make conformance conformance-libraries
        working-directory: ndtensor
        env:
          ARRAY_API_TESTS_DIR: ${{ github.workspace }}/array-api-tests
