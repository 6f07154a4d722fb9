#!/usr/bin/env bash
# Builds the guest's image into a new directory: Debian with systemd, cgroup v2 and sshd, which
# lets in root and the ordinary user `alice`. Needs root, and uses this machine's apt sources.
#
#   build-image.sh RELEASE DIRECTORY
#
# Cached images are keyed by this file, so everything that shapes the image belongs here.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

release=$1
image=$2
root=$image/rootfs

# The guest has no way out, so every package that a suite uses in it is named here.
packages=(
    linux-image-cloud-amd64 kmod udev systemd-sysv dbus dbus-user-session libpam-systemd
    openssh-server sudo acl python3 curl procps iproute2
    # Much quicker under emulation than initramfs-tools.
    tiny-initramfs
)

# Each would only slow the boot, or take the cpu in the middle of a test.
masked_units=(
    systemd-networkd-wait-online.service systemd-binfmt.service getty.target
    serial-getty@ttyS0.service apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer
    e2scrub_all.timer e2scrub_reap.service fstrim.timer dev-hugepages.mount
    sys-kernel-debug.mount sys-kernel-tracing.mount
)

install_debian() {
    local mirror
    # shellcheck disable=SC2016 # $(FIELD) is apt's own syntax.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' \
        'Created-By: Packages' 'Origin: Debian' 'Label: Debian' 'Component: main' | sed -n 1p)
    if [[ -z $mirror ]]; then
        echo "apt's lists name no Debian source. Run apt-get update." >&2
        exit 1
    fi
    # In a mount namespace of its own, an interrupted build leaves nothing mounted.
    # shellcheck disable=SC2016 # The hook is expanded by mmdebstrap's shell.
    unshare --mount mmdebstrap --mode=root --variant=apt \
        --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='chroot "$1" sh -c "mktirfs -o /boot/guest.img -m no -M no --include-modules=virtio_pci,virtio_blk \$(ls /lib/modules)"' \
        "$release" "$root" "deb $mirror $release main"
}

configure_network() {
    echo guest >"$root/etc/hostname"
    echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
    : >"$root/etc/resolv.conf"
    : >"$root/etc/apt/sources.list"
    printf '%s\n' '[Match]' 'Name=eth0' '[Network]' 'Address=10.0.2.15/24' \
        'LinkLocalAddressing=no' 'IPv6AcceptRA=no' >"$root/etc/systemd/network/eth0.network"
    chroot "$root" systemctl --quiet enable systemd-networkd.service
}

configure_logins() {
    ssh-keygen -q -t ed25519 -N '' -C guest -f "$image/id"
    rm -f "$root"/etc/ssh/ssh_host_*
    ssh-keygen -q -t ed25519 -N '' -C guest -f "$root/etc/ssh/ssh_host_ed25519_key"
    echo "guest $(<"$root/etc/ssh/ssh_host_ed25519_key.pub")" >"$image/known_hosts"
    install -m 644 "$image/id.pub" "$root/etc/ssh/authorized_keys"
    printf '%s\n' 'HostKey /etc/ssh/ssh_host_ed25519_key' 'PasswordAuthentication no' \
        'AuthorizedKeysFile /etc/ssh/authorized_keys' 'AllowUsers root alice' \
        >"$root/etc/ssh/sshd_config.d/guest.conf"
    chroot "$root" useradd --create-home --shell /bin/bash alice
}

make_disks() {
    cp "$root"/boot/vmlinuz-* "$image/vmlinuz"
    cp "$root/boot/guest.img" "$image/initrd.img"
    (umask 077 && truncate -s 1G "$image/swap.img")
    mkswap -q "$image/swap.img"
    mke2fs -q -t ext4 -d "$root" "$image/disk.img" 4G >/dev/null
}

mkdir -m 700 "$image"
trap 'rm -rf --one-file-system "$root"' EXIT
install_debian
configure_network
configure_logins
chroot "$root" systemctl --quiet mask "${masked_units[@]}"
make_disks
