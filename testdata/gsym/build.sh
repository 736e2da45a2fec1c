#!/bin/sh
# Rebuilds the fixtures here, then records what LLVM 22's llvm-gsymutil prints for each line of `cases`.
set -euf
cd "$(dirname "$0")"
PATH=${LLVM_BIN:-/usr/lib/llvm-22/bin}:$PATH
compile="-g -O2 -ffile-prefix-map=$PWD=/src -fno-asynchronous-unwind-tables -fno-pie"
link="-nostdlib -static -Wl,-e,main,--build-id,-z,max-page-size=16"

clang++ $compile $link -fno-exceptions -fuse-ld=lld names.cpp -o names-clang
g++ $compile $link -fno-exceptions -fuse-ld=gold names.cpp -o names-gcc
clang++ $compile $link -fno-exceptions -fuse-ld=lld -target aarch64_be-linux-gnu names.cpp -o names-big-endian

fold="$compile -ffunction-sections"
for linker in lld gold; do
    clang $fold $link -fuse-ld=$linker -Wl,--icf=all fold.c other.c -o fold-clang-$linker
    gcc $fold $link -gdwarf-4 -fno-ipa-icf -B"$(dirname "$(command -v ld.lld)")" -fuse-ld=$linker \
        -Wl,--icf=all fold.c other.c -o fold-gcc-$linker
done
clang $fold $link -mllvm -emit-func-debug-line-table-offsets -fuse-ld=gold -Wl,--icf=all fold.c other.c \
    -o fold-sequences

clang $fold -target arm64-apple-macos11 -c fold.c other.c
ld64.lld -arch arm64 -platform_version macos 11.0 11.0 --icf=all --keep-icf-stabs -oso_prefix . \
    fold.o other.o -o fold-macho
dsymutil fold-macho
rm -r fold.o other.o fold-macho fold-macho.dSYM/Contents/Resources/Relocations

mkdir -p llvm expected
convert() {
    name=$1
    shift
    llvm-gsymutil --num-threads=1 --convert "$name" -o "llvm/$name.gsym" "$@" >/dev/null
}
convert names-clang --callsites-yaml-file=calls.yaml --dwarf-callsites
convert names-gcc
convert names-big-endian
convert fold-sequences --merged-functions --dwarf-callsites

while read -r name arguments; do
    llvm-gsymutil $arguments <requests >"expected/$name" 2>&1 || echo "exit $?" >>"expected/$name"
done <cases
