#!/bin/bash
# Rebuilds the ELF fixtures. Needs gcc, g++, binutils, rustc, and clang, lld and LLVM 22.
# Run ../cases/record.sh afterwards: the addresses in the cases may have moved.
set -euo pipefail
cd "$(dirname "$0")/src"
llvm=${LLVM_BIN:-/usr/lib/llvm-22/bin}
common=(-O2 "-ffile-prefix-map=$PWD=/src" -Wl,--build-id)
gcc=(gcc "${common[@]}")
clang=("$llvm/clang" "${common[@]}" -fuse-ld=lld)
bare=(-g -DFREESTANDING -nostdlib -static -Wl,-e,main)

# Compilers and DWARF versions.
for version in 2 3 4 5; do
    "${gcc[@]}" -gdwarf-$version program.c -o ../gcc-dwarf$version
done
for version in 4 5; do
    "${clang[@]}" -gdwarf-$version -fdebug-info-for-profiling program.c -o ../clang-dwarf$version
done
"${clang[@]}" -g -O0 program.c -o ../clang-unoptimized
"${gcc[@]}" -g -gdwarf64 program.c -o ../gcc-dwarf64

# Languages.
"${gcc[@]}" -g -fno-exceptions shapes.cpp -o ../gcc-cpp
"${clang[@]}" -g -fno-exceptions shapes.cpp -o ../clang-cpp
"${clang[@]}" -gline-tables-only -fno-exceptions shapes.cpp -o ../clang-cpp-lines-only
rustc=(rustc --edition 2024 --crate-type lib --emit obj -g -O "--remap-path-prefix=$PWD=/src" tally.rs)
"${rustc[@]}" -o ../rust.o && "$llvm/ld.lld" -shared ../rust.o -o ../rust-legacy
"${rustc[@]}" -C symbol-mangling-version=v0 -o ../rust.o && "$llvm/ld.lld" -shared ../rust.o -o ../rust-v0
rm ../rust.o

# Classes and byte orders.
"${clang[@]}" "${bare[@]}" --target=i386-linux-gnu program.c -o ../i386
"${clang[@]}" "${bare[@]}" --target=powerpc-linux-gnu program.c -o ../powerpc
"${clang[@]}" "${bare[@]}" --target=aarch64_be-linux-gnu program.c -o ../aarch64-be

# Symbols and ranges that mislead.
"${clang[@]}" -nostdlib -static -Wl,-e,outer labels.s -o ../labels
"${gcc[@]}" -g -ffunction-sections -Wl,--gc-sections dead.c -o ../discarded-bfd
"${clang[@]}" -g -ffunction-sections -Wl,--gc-sections dead.c -o ../discarded-lld
"${gcc[@]}" -g "-ffile-prefix-map=$PWD=./build" program.c -o ../relative-directory
printf '#define NAME %s\n' "$(head -c 800000 /dev/zero | tr '\0' x)" |
    "${gcc[@]}" -g -gz=zlib -include /dev/stdin -Dtotal=NAME program.c -o ../highly-compressed

# Compression and separate debug files.
cd ..
objcopy --compress-debug-sections=zlib-gabi gcc-dwarf5 zlib
objcopy --compress-debug-sections=zlib-gnu gcc-dwarf5 zdebug
"$llvm/llvm-objcopy" --compress-debug-sections=zstd gcc-dwarf5 zstd
objcopy --only-keep-debug gcc-dwarf5 linked.debug
objcopy --strip-all --add-gnu-debuglink=linked.debug gcc-dwarf5 linked
objcopy --strip-debug --keep-file-symbols gcc-dwarf5 symbols-only
objcopy --strip-all gcc-dwarf5 stripped
"$llvm/llvm-gsymutil" --quiet --convert gcc-cpp -o other-build.gsym > /dev/null
find . -maxdepth 1 -type f ! -name build.sh -exec chmod -x {} +
