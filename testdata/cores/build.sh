#!/bin/bash
# Builds the programs in bin/, and records their cores. It needs gcc for both processors, qemu-user
# and zstd, and a kernel whose core_pattern is `core`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# The cores hold this folder's name.
work=/tmp/cores
mkdir "$work" && trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$here/bare.c" .
rm -rf "$here/bin" "$here"/*.core.zst
mkdir "$here/bin"

# build NAME COMPILER FLAG…
build() {
    "$2" -g -O2 -DBUILD=1 -nostdlib -static -fno-stack-protector -ffile-prefix-map="$work"=. \
        -Wl,--build-id,-z,noseparate-code,-z,max-page-size=4096 "${@:3}" bare.c -o "$1"
    cp "$1" "$here/bin"
}
# keep NAME FILE
keep() { zstd -q -19 --rm "$2" -o "$here/$1.core.zst"; chmod 644 "$here/$1.core.zst"; }
# die COMMAND…
die() { (ulimit -c unlimited -s 128; exec env -i "$@") || true; }

no_tables=(-fno-asynchronous-unwind-tables -fno-unwind-tables)
build x86_64 gcc -Wl,--eh-frame-hdr
build x86_64-rebuilt gcc -UBUILD -DBUILD=2
build x86_64-no-header gcc
build x86_64-debug-frame gcc "${no_tables[@]}"
build x86_64-frame-pointers gcc "${no_tables[@]}" -fno-omit-frame-pointer -fno-dwarf2-cfi-asm
objcopy -R .debug_frame -R .eh_frame x86_64-frame-pointers "$here/bin/x86_64-frame-pointers"
build x86_64-no-id gcc -Wl,--build-id=none
build x86_64-no-id-rebuilt gcc -Wl,--build-id=none -UBUILD -DBUILD=2
build aarch64 aarch64-linux-gnu-gcc -mbranch-protection=pac-ret -Wl,--eh-frame-hdr
build aarch64-frame-pointers aarch64-linux-gnu-gcc -mbranch-protection=pac-ret "${no_tables[@]}"
aarch64-linux-gnu-objcopy -R .debug_frame -R .eh_frame aarch64-frame-pointers "$here/bin/aarch64-frame-pointers"
for program in x86_64-debug-frame x86_64-frame-pointers; do
    objcopy --only-keep-debug "$here/bin/$program" "$here/bin/$program.debug"
done
strip "$here/bin/x86_64-debug-frame"
objcopy --only-keep-debug x86_64 "$here/bin/x86_64.debug"
chmod 644 "$here"/bin/*

for bug in segv null deep alarm thread handler info; do
    die ./x86_64 $bug
    keep x86_64-$bug core
done
for variant in no-header debug-frame frame-pointers no-id; do
    die ./x86_64-$variant segv
    keep x86_64-$variant core
done

# qemu writes its guest's core, and then dies of the same signal. A folder keeps its own core away.
mkdir core
for run in aarch64:{segv,null,handler,info} aarch64-frame-pointers:segv; do
    die "$(which qemu-aarch64)" -cpu max -s 131072 "./${run%:*}" "${run#*:}"
    keep "${run/:/-}" qemu_*.core
done
