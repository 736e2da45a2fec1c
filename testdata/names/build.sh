#!/bin/bash
# Writes names.tsv: a symbol, its text from llvm-symbolizer 22, and from GNU addr2line 2.46 -C.
# The symbols are those of the sources here, and those listed in extra.txt. $GXX is gcc 14 or later.
set -euo pipefail
cd "$(dirname "$0")"
llvm=${LLVM_BIN:-/usr/lib/llvm-22/bin}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

g++ -std=c++17 -c names.cpp -o "$work/gcc.o"
"$llvm/clang++" -std=c++17 -c names.cpp -o "$work/clang.o"
"${GXX:-g++}" -std=c++23 -w -c modern.cpp -o "$work/modern-gcc.o"
"$llvm/clang++" -std=c++23 -w -c modern.cpp -o "$work/modern-clang.o"
"$llvm/clang++" -std=c++20 -w -c module.cppm -o "$work/module.o"
"$llvm/clang++" -std=c++20 -w -c microsoft.cpp --target=x86_64-windows-msvc -o "$work/microsoft.o"
"$llvm/llvm-nm" --defined-only "$work"/*.o | awk '$3 ~ /^(_Z|\?)/ { print $3 }' |
    cat - extra.txt | LC_ALL=C sort -u > "$work/names"

# Each symbol labels one byte of an object file, so that the symbolizers themselves print it.
sed 's/.*/"&": nop/' "$work/names" | "$llvm/llvm-mc" -triple x86_64 -filetype obj -o "$work/all"
awk '{ printf "0x%x\n", NR - 1 }' "$work/names" > "$work/addresses"
paste "$work/names" \
    <("$llvm/llvm-symbolizer" -e "$work/all" < "$work/addresses" | awk 'NR % 3 == 1') \
    <("${GNU_ADDR2LINE:-addr2line}" -Cf -e "$work/all" < "$work/addresses" | awk 'NR % 2') > names.tsv
