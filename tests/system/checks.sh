# shellcheck shell=bash
# The functions with which the system suites state their checks.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Runs a function, whose name states a behaviour.
check() {
    local began=$SECONDS
    echo "check $*"
    "$@"
    echo "   ok in $((SECONDS - began)) s"
}

# Asserts that JSON meets a jq condition.
expect() {
    [[ $(jq "$2" <<<"$1") == true ]] || fail "not $2 in: $1"
}

expect_text() {
    [[ $1 == *"$2"* ]] || fail "no \"$2\" in: $1"
}
