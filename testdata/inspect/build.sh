#!/bin/bash
# Rebuilds the fixtures with and without frame pointers. Needs gcc, rustc, and clang and lld 22.
set -euo pipefail
cd "$(dirname "$0")"
llvm=${LLVM_BIN:-/usr/lib/llvm-22/bin}
clang=("$llvm/clang" -O2 -fuse-ld=lld -nostdlib calls.c)

for mode in kept omitted; do
    flag=-fomit-frame-pointer force=no
    [ $mode = kept ] && flag=-fno-omit-frame-pointer force=yes
    gcc -O2 -fno-ipa-ra -s $flag calls.c -o gcc-$mode
    "${clang[@]}" $flag --target=aarch64-linux-gnu -static -Wl,-e,main -o aarch64-$mode
    "${clang[@]}" $flag -momit-leaf-frame-pointer --target=x86_64-apple-macos11 -o macho-$mode
    rustc --edition 2024 --crate-type lib --emit obj -O -C force-frame-pointers=$force \
        "--remap-path-prefix=$PWD=/src" calls.rs -o rust-$mode
done
"${clang[@]}" -fno-omit-frame-pointer -momit-leaf-frame-pointer -fno-asynchronous-unwind-tables \
    -g -gz "-ffile-prefix-map=$PWD=/src" -static -Wl,-e,main -o debug-frame
chmod -x ./*-kept ./*-omitted debug-frame
