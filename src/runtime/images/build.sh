#!/bin/sh
# build.sh REGISTRIES_CONF DESTINATION ARGUMENT...: sets Buildah up in a fresh sandbox, and runs one build.
set -eu
exec 2>&1

if ! command -v buildah >/dev/null; then
  echo "The builder's image has no buildah on its PATH"
  exit 127
fi

# Overlays cannot be kept on the root, which is one. So the disk beneath it is mounted a second time.
mkdir -p /build /sys
for disk in /sys/fs/ext4/vd*; do break; done
if [ -e "$disk" ]; then
  mount -t ext4 "/dev/${disk##*/}" /build
else
  mount -t tmpfs -o size=100% tmpfs /build
fi
mkdir -p /build/buildah/tmp
cd /build/buildah

# None of the image's own settings are used, least of all its aliases for short names.
rm -rf /etc/containers
printf '%s' "$1" >registries.conf
destination=$2
shift 2
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/graph"\nrunroot = "%s/run"\n' "$PWD" "$PWD" >storage.conf
# Buildah looks for this program even where it sets up no network.
printf '[engine]\nhelper_binaries_dir = ["%s"]\n' "$PWD" >containers.conf
: >netavark
chmod +x netavark
export CONTAINERS_CONF="$PWD/containers.conf" CONTAINERS_STORAGE_CONF="$PWD/storage.conf"
export CONTAINERS_REGISTRIES_CONF="$PWD/registries.conf" TMPDIR="$PWD/tmp"

# The host adds a step that runs the helper, where a WORKDIR would otherwise not be made.
mkdir helper
for helper in /dev/.msb-helper-*; do break; done
cp "$helper" helper/helper
chmod 755 helper helper/helper

# In OCI's format Buildah would ignore SHELL. The host converts the result.
buildah build --signature-policy "$PWD/policy.json" --isolation chroot --network host \
  --format docker --layers --identity-label=false --ignorefile /dev/null --iidfile id \
  --build-context "agent-relay=$PWD/helper" "$@"
exec buildah push --signature-policy "$PWD/policy.json" --quiet --tls-verify=false "$(cat id)" "$destination"
