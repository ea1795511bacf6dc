name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest # has Chrome, Firefox and their drivers, for the HTML report's tests
    env:
      REQUIRE_BROWSERS: "1"
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make lint
      - run: make test
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # for the network namespace
      - run: make test-agents
