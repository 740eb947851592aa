# apt_install PACKAGE... and conda_install NAME PACKAGE..., which fills $SERVICES/NAME/bin.
apt_install() {
  if ! dpkg -s "$@" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
  fi
}

conda_install() {
  local folder="$SERVICES/$1"
  shift
  command -v micromamba >/dev/null || { echo "CI needs micromamba on the PATH." >&2; return 1; }
  [ -d "$folder/bin" ] || micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@"
}
