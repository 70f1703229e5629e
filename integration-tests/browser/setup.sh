# Sourced by bin/test after python/tests/setup.sh. TENSORCKPT_CHROMIUM names a browser that is not on PATH.

find_chromium() {
  local candidate
  for candidate in ${TENSORCKPT_CHROMIUM:+"$TENSORCKPT_CHROMIUM"} chromium chromium-browser google-chrome; do
    if command -v "$candidate"; then return; fi
    [[ -z ${TENSORCKPT_CHROMIUM:-} ]] || break
  done
  return 1
}

# Installs Playwright, and as root also Debian's Chromium. Without a browser, run_browser_tests fails.
install_browser() {
  "$venv/bin/pip" install --quiet --no-compile --requirement integration-tests/browser/requirements.txt
  if ! find_chromium >/dev/null && [[ -z ${TENSORCKPT_CHROMIUM:-} ]] && ((EUID == 0)) && command -v apt-get >/dev/null; then
    apt-get -qq update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends chromium >/dev/null || true
  fi
}

run_browser_tests() {
  local chromium
  if ! chromium=$(find_chromium); then
    echo "The browser tests found no ${TENSORCKPT_CHROMIUM:-chromium}. Install Debian's package chromium, or set TENSORCKPT_CHROMIUM to a Chromium or Chrome executable." >&2
    return 1
  fi
  TENSORCKPT_CHROMIUM=$chromium "$venv/bin/pytest" -p no:cacheprovider integration-tests/browser
}
