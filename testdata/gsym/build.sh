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
gnu="-fno-ipa-icf -B$(dirname "$(command -v ld.lld)")"
for linker in lld gold unfolded; do
    case $linker in
    unfolded) using="-fuse-ld=lld" ;;
    *) using="-fuse-ld=$linker -Wl,--icf=all" ;;
    esac
    clang $fold $link $using fold.c other.c -o fold-clang-$linker
    gcc $fold $link $using $gnu -gdwarf-4 fold.c other.c -o fold-gcc-$linker
    clang++ $fold $link $using -fno-exceptions templates.cpp -o templates-clang-$linker
    g++ $fold $link $using $gnu -fno-exceptions templates.cpp -o templates-gcc-$linker
done
clang $fold $link -mllvm -emit-func-debug-line-table-offsets -fuse-ld=gold -Wl,--icf=all fold.c other.c \
    -o fold-sequences

clang $fold -target arm64-apple-macos11 -c fold.c other.c
apple="-arch arm64 -platform_version macos 11.0 11.0 --icf=all -oso_prefix . fold.o other.o"
ld64.lld $apple --keep-icf-stabs -o fold-macho
ld64.lld $apple -o fold-macho-symbols
for name in fold-macho fold-macho-symbols; do
    dsymutil $name
    rm -r $name $name.dSYM/Contents/Resources/Relocations
done
rm fold.o other.o
llvm-strip names-gcc -o names-stripped
clang++ $compile $link -fno-exceptions -fuse-ld=lld -Wl,--build-id=0x"$(printf %064d 7)" names.cpp -o names-long-id
clang++ $compile $link -fno-exceptions -fuse-ld=lld -Wl,--build-id=none names.cpp -o names-no-id

mkdir -p llvm expected
convert() {
    name=$1
    shift
    llvm-gsymutil --num-threads=1 --convert "$name" -o "llvm/$name.gsym" "$@" >/dev/null
}
convert names-clang --callsites-yaml-file=calls.yaml
convert names-gcc
convert names-gcc --segment-size=400
convert names-big-endian
convert fold-sequences --merged-functions --dwarf-callsites

while read -r name arguments; do
    llvm-gsymutil $arguments <requests >"expected/$name" 2>&1 || echo "exit $?" >>"expected/$name"
done <cases
