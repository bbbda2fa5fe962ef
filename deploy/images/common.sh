# shellcheck shell=bash disable=SC2034
# What the image scripts share.

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$(dirname "${BASH_SOURCE[0]}")/../../Cargo.toml")

# The kernel's name for an image's architecture.
machine() {
    case $1 in
    amd64) echo x86_64 ;;
    arm64) echo aarch64 ;;
    *)
        echo "images: the architectures are amd64 and arm64, not $1" >&2
        return 1
        ;;
    esac
}

# What goes before `gcc` and `strip` for an architecture: nothing for this machine's own.
cross_prefix() {
    [[ $(machine "$1") == "$(uname -m)" ]] || echo "$(machine "$1")-linux-gnu-"
}
