#!/bin/bash
# Builds the programs in bin/, and records them in recorded/. NAME.VERSION.txt is what that version
# of perf script makes of NAME.data. Needs x86-64 Linux with gcc, clang, lld, and perf 6.1 as `perf`
# and 6.12 as `perf-6.12`, which `.ci/run testdata/profiles/build.sh` provides.
set -euo pipefail
cd "$(dirname "$0")"
here=$PWD
rm -rf bin recorded
mkdir bin recorded
common=(-g -O1 "-ffile-prefix-map=$here=/ci/src" -nostdlib -fno-exceptions -Wl,--build-id work.cpp)
clang++ "${common[@]}" -fno-omit-frame-pointer -fPIE -static-pie -fuse-ld=lld -o bin/pie
g++ "${common[@]}" -fno-omit-frame-pointer -fno-pie -static -o bin/fixed
g++ "${common[@]}" -fomit-frame-pointer -fPIE -static-pie -o bin/bare
# Another build, whose functions lie elsewhere.
g++ "${common[@]}" -O2 -fno-omit-frame-pointer -fno-pie -static -o bin/rebuilt
g++ "${common[@]/work.cpp/misnamed.cpp}" -fno-pie -static -Wl,--eh-frame-hdr -o bin/misnamed
objcopy --only-keep-debug bin/pie bin/pie.debug
objcopy --only-keep-debug bin/fixed bin/fixed.debug

# The recordings name a folder that is gone afterwards.
deployed=/tmp/deployed
mkdir "$deployed"
trap 'rm -r "$deployed"' EXIT
cp bin/* "$deployed"
cd "$deployed"
export HOME=$deployed

# record NAME FLAG… COMMAND…
record() {
  perf record -q -N --no-bpf-event -o "$1.data" "${@:2}"
  describe "$1"
}
describe() {
  cp "$1.data" "$here/recorded"
  perf script -i "$1.data" --no-inline > "$here/recorded/$1.6.1.txt"
}
clock=(-e cpu-clock:u -F 500)
record chains "${clock[@]}" -e page-faults/period=4/u -g ./pie ./fixed
record copies "${clock[@]}" --call-graph dwarf,256 -z ./bare
record group -e '{cpu-clock,task-clock}:Su' -F 500 -g ./fixed
perf record -q -N --no-bpf-event -o - "${clock[@]}" -g ./pie ./fixed | perf inject -b > piped.data
describe piped

perf record -q -N -o misnamed.data -e cpu-clock:u -F 50 --call-graph dwarf,256 ./misnamed
perf script -i misnamed.data > "$here/recorded/misnamed.inline.txt"
perf script -i misnamed.data --no-inline > "$here/recorded/misnamed.no-inline.txt"
perf script -i misnamed.data -F +srcline > "$here/recorded/misnamed.lines.txt"

perf-6.12 script -i chains.data --no-inline > "$here/recorded/chains.6.12.txt"
# What perf prints where the programs are stripped.
strip pie fixed
perf script -i chains.data > "$here/recorded/stripped.6.1.txt"
perf-6.12 script -i chains.data --show-mmap-events | grep -v kallsyms > "$here/recorded/stripped.6.12.txt"
chmod 644 "$here"/recorded/*
