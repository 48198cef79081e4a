name: CI

on:
  push:
  pull_request:
  schedule:  # detects upstream releases and model downloads that break an unchanged commit
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.ref != 'refs/heads/main' }}

defaults:
  run:
    shell: bash  # an explicit shell enables pipefail

env:
  UV_TORCH_BACKEND: cpu  # the runners have no GPU, and the CUDA libraries take several GB

jobs:
  unit:
    name: Lint and unit tests
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/uv
          key: uv-${{ hashFiles('constraints.txt') }}
      - run: make lint
      - run: make test-unit

  test:
    name: make ${{ matrix.target }}
    if: github.event_name != 'push' || github.ref == 'refs/heads/main'
    needs: unit
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-floors]
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2  # the tests install Kubernetes' programs with it
      - name: Cache packages
        uses: actions/cache@v4
        with:
          path: ~/.cache/uv
          key: uv-${{ matrix.target }}-${{ hashFiles('constraints.txt', 'pyproject.toml') }}
      - name: Cache model downloads
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('worker/modsieve/policies/*.toml', 'tests/conftest.py') }}
          restore-keys: models-
      - name: Cache Kafka and the deployment tools
        uses: actions/cache@v4
        with:
          path: ~/.cache/modsieve-tests
          key: tools-${{ matrix.target }}-${{ hashFiles('tests/support/kafka_install.py', 'tests/e2e/deploy/tools.py') }}
      - name: Install promtool
        run: sudo apt-get update -q && sudo apt-get install -qy --no-install-recommends prometheus
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}

  image:
    name: Image (${{ matrix.target }}, ${{ matrix.runner }})
    if: github.event_name != 'push' || github.ref == 'refs/heads/main'
    needs: unit
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: cpu, runner: ubuntu-24.04}
          - {target: cpu, runner: ubuntu-24.04-arm}
          - {target: cuda, runner: ubuntu-24.04}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Free disk space for the CUDA libraries
        if: matrix.target == 'cuda'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - run: docker build --file docker/Dockerfile --target ${{ matrix.target }} --tag modsieve .
      - name: Smoke test
        run: >
          docker/smoke-test.sh ${{ matrix.target }}
          docker run --rm --read-only --tmpfs /tmp --network none --cap-drop ALL
          --env NUMBA_DUMP_BYTECODE=1 modsieve
