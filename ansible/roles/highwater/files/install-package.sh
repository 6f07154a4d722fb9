#!/usr/bin/env bash
# Installs a Debian package of Highwater unless its files are already in place. It compares the files, since two builds
# may have the same version. Prints `installed`, and the name of each unit that has changed.
#
#   install-package.sh PACKAGE
set -euo pipefail

readonly package=$1

die() {
    echo "$*" >&2
    exit 1
}

[[ ! -e /usr/local/bin/highwater ]] ||
    die "This host has /usr/local/bin/highwater. To change it over to the package, drain it, disable and stop" \
        "Highwater's services, and remove that program and /etc/systemd/system/highwater-*.service."

sums=$(dpkg-deb --info "$package" md5sums)
differing=$(cd / && LC_ALL=C md5sum --check --quiet 2>/dev/null <<<"$sums" | grep -v ^usr/share/) || true
if [[ -z $differing && $(dpkg-query --show --showformat '${db:Status-Status}' highwater) == installed ]]; then
    exit
fi

# dpkg replaces the files before it finds that a dependency is too old, so the program is tried first.
unpacked=$(mktemp -d "$package.XXXXXX")
trap 'rm -rf "$unpacked"' EXIT
dpkg-deb --extract "$package" "$unpacked"
"$unpacked/usr/bin/highwater" --version >/dev/null || die "The package's program does not run on this host."

dpkg --install "$package" >&2
echo installed
grep -o 'highwater-[a-z]*\.service' <<<"$differing" || true
