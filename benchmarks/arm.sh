#!/bin/bash
# Check, without an Arm machine, that the compiled engines give x86's bits there. It shows nothing of speed.
#
#     benchmarks/arm.sh FOLDER
#
# Run it from the repository's root, on x86 Debian 12, in an environment that has torchknn's dependencies.
# The first run unpacks an emulator and an arm64 Python into FOLDER (about 1 GB); nothing is installed.
set -euo pipefail
folder=$(realpath "${1:?usage: benchmarks/arm.sh FOLDER}")

if [ ! -e "$folder/ready" ]; then
    mkdir -p "$folder"/{lists/partial,cache/archives/partial,root,qemu,site}
    touch "$folder/status"
    private=(-o Dir::State::lists="$folder/lists" -o Dir::State::status="$folder/status"
        -o Dir::Cache="$folder/cache" -o Debug::NoLocking=1
        -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Architectures::=amd64)
    apt-get -q "${private[@]}" update
    apt-get -qy "${private[@]}" install --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
    for package in "$folder"/cache/archives/*.deb; do dpkg -x "$package" "$folder/root"; done
    (cd "$folder/qemu" && apt-get -q "${private[@]}" download qemu-user-static:amd64 && dpkg -x ./*.deb .)
    wheels=(python -m pip install -q --no-compile --target "$folder/site" --only-binary=:all:
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
    "${wheels[@]}" --no-deps torch==2.6.0
    "${wheels[@]}" numba filelock psutil safetensors sympy typing_extensions
    touch "$folder/ready"
fi

PYTHONPATH=.:tests python -m benchmarks.arm_cases record "$folder/cases.pickle"
PYTHONHOME="$folder/root/usr" PYTHONPATH=".:$folder/site" NUMBA_CACHE_DIR="$folder/kernels" \
    NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8,+dotprod,+lse \
    "$folder/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/root" \
    "$folder/root/usr/bin/python3.11" -m benchmarks.arm_cases check "$folder/cases.pickle"
