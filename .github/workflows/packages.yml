name: Packages

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      dry-run:
        description: Only show what would be published
        type: boolean
        default: true

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  AWS_LC_SYS_PREBUILT_NASM: "1"

jobs:
  build:
    name: Build and test ${{ matrix.platform }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # AlmaLinux 8 has glibc 2.28, which is what msb needs.
          - { platform: linux-x64-gnu, runner: ubuntu-24.04, container: "almalinux:8" }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, container: "almalinux:8" }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: win32-x64-msvc, runner: windows-2025 }
          - { platform: win32-arm64-msvc, runner: windows-11-arm }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - name: Install a C toolchain
        if: runner.os == 'Linux'
        run: |
          dnf install -y gcc-toolset-13-gcc gcc-toolset-13-gcc-c++ gcc-toolset-13-binutils git make tar
          echo /opt/rh/gcc-toolset-13/root/usr/bin >> "$GITHUB_PATH"
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: { node-version: 20, package-manager-cache: false }
      - uses: dtolnay/rust-toolchain@1.95.0
        # Every addon carries the guest's helper for both architectures.
        with: { targets: "x86_64-unknown-linux-musl, aarch64-unknown-linux-musl" }
      - run: npm ci
      - run: npm run build
        env:
          REQUIRE_EVERY_HELPER: "1"
      - name: Pack
        run: npm run pack -- --addon microsandbox.${{ matrix.platform }}.node
      - name: Check the tarballs as installed
        run: node scripts/check-package.mjs --packed --no-sandboxes --max-glibc 2.28
      - name: Test the addon that was packed
        # Windows has no shell to run the guest scripts in.
        run: npx vitest run __test__/contract __test__/package ${{ runner.os == 'Windows' && '--exclude "**/host-shell.test.ts"' || '' }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: artifacts/*.tgz
          if-no-files-found: error

  # Of GitHub's own runners, only Linux on x86-64 is known to boot microVMs.
  microvm:
    name: Test on microVMs with Node ${{ matrix.node }}
    needs: build
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
      - uses: dtolnay/rust-toolchain@1.95.0
      # The tests get Temporal and Node 22 from conda-forge. This puts micromamba on PATH.
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      # The network tests use the emulated host even with KVM, and Ubuntu's apt lacks its kernel.
      - name: Fetch Debian's kernel
        run: |
          export TESTBED_CACHE="$RUNNER_TEMP/testbed"
          echo "TESTBED_CACHE=$TESTBED_CACHE" >> "$GITHUB_ENV"
          docker run --rm --env TESTBED_CACHE --volume "$TESTBED_CACHE:$TESTBED_CACHE" --volume "$PWD:/checkout:ro" \
            node:20-bookworm node /checkout/testbed/emulated-host/boot-files.mjs
      - uses: actions/download-artifact@v5
        with: { name: linux-x64-gnu, path: artifacts }
      # Root opens /dev/kvm, installs the testbed's packages and maps the loopback cloud's users.
      - name: Run a job from the tarballs, then every suite
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo -E env "PATH=$PATH" node scripts/check-package.mjs --packed
          sudo -E env "PATH=$PATH" npm run test:all

  publish:
    if: github.event_name == 'workflow_dispatch'
    needs: [build, microvm]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: { node-version: 24 }
      - name: Check that the lock file has every checksum
        run: node scripts/lock-checksums.mjs && git diff --exit-code package-lock.json
      - uses: actions/download-artifact@v5
        with: { path: artifacts }
      - name: Publish the platform packages, then the package that depends on them
        env:
          DRY_RUN: ${{ inputs.dry-run }}
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          if [ -n "$NPM_TOKEN" ]; then npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"; fi
          node scripts/publish.mjs artifacts/*/agent-relay-microsandbox-[a-z]*.tgz artifacts/linux-x64-gnu/agent-relay-microsandbox-[0-9]*.tgz \
            -- --provenance --access public --dry-run="$DRY_RUN"
